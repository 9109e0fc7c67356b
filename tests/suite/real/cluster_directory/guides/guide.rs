//! Runs the `console` blocks of a page in docs/guides, and compares what they print with the page.

use std::collections::VecDeque;

use lab::{Run, project_file, tool};

use super::super::network::Network;

pub struct Guide<'a> {
    network: &'a Network,
    blocks: VecDeque<String>,
    variables: Vec<(&'static str, String)>,
}

impl<'a> Guide<'a> {
    pub fn open(network: &'a Network, name: &str) -> Self {
        let page =
            std::fs::read_to_string(project_file(&format!("docs/guides/{name}.md"))).unwrap();
        let blocks = page
            .split("```")
            .filter_map(|block| block.strip_prefix("console\n"));
        Self {
            network,
            blocks: blocks.map(str::to_owned).collect(),
            variables: Vec::new(),
        }
    }

    /// Sets a variable that the page tells its reader to set.
    pub fn set(&mut self, name: &'static str, value: &str) {
        self.variables.push((name, value.to_owned()));
    }

    /// Runs the next block, answers its question with yes, and returns what it printed.
    #[track_caller]
    pub fn step(&mut self) -> String {
        let block = self.blocks.pop_front().expect("the page has another block");
        let block = block.replace("\\\n", " ");
        let (commands, shown): (Vec<_>, Vec<_>) = block
            .lines()
            .map(str::trim)
            .partition(|line| line.starts_with("$ "));
        let script: String = commands
            .iter()
            .map(|line| format!("{}\n", &line[2..]))
            .collect();
        let directories = [tool("age", "age"), tool("rclone", "rclone")]
            .map(|program| program.parent().unwrap().display().to_string());
        let mut shell = self.network.shell(&format!(
            "set -e; exec 2>&1; PATH=$PATH:{}\n{script}",
            directories.join(":")
        ));
        shell
            .envs(self.variables.iter().cloned())
            .env("COLUMNS", "80");
        let run = Run::with_input(&mut shell, b"y\n");
        println!("{script}{}", run.stdout);

        let shows_an_error = shown.iter().any(|line| line.starts_with("error["));
        let run = run.exits(shows_an_error.into());
        let printed = without_particulars(&run.stdout);
        for line in shown.iter().filter(|line| **line != "...") {
            assert!(
                printed.contains(&without_particulars(line)),
                "the page shows a line that was not printed: {line}"
            );
        }
        run.stdout
    }

    /// Runs the blocks that are left.
    #[track_caller]
    pub fn finish(mut self) {
        while !self.blocks.is_empty() {
            self.step();
        }
    }
}

/// Numbers, IDs, times and the leader's name differ from one run to the next, and so do line breaks.
fn without_particulars(text: &str) -> String {
    let is_particular = |word: &&str| {
        word.contains(|c: char| c.is_ascii_digit())
            || word.trim_matches(|c: char| c.is_ascii_punctuation()).len() <= 1
    };
    let words: Vec<_> = text
        .split_whitespace()
        .filter(|word| !is_particular(word))
        .collect();
    words.join(" ")
}
