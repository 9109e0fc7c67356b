//! Follows a command line to etcd: through wrappers, shells, scripts and containers.

use report::Located;
use report::codes::member;

use super::assignments::Word;
use super::catalog::Flag;
use super::launch::Launch;
use super::{EtcdRelease, Form, Starter, container_run, flatcar, shell};
use crate::arguments::{
    Unwrapped, flag_of, has_only_etcds_flags, has_other_job, is_tool, without_wrappers,
};
use crate::companions::Files;
use crate::program_name::{file_name, is_etcd};

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "zsh", "su"];

/// Returns the members that a command starts, and none if it is not known to start etcd.
pub fn follow(launch: &Launch, command: &[Word], files: Files) -> Vec<Launch> {
    let Unwrapped {
        command,
        assignments,
    } = without_wrappers(command);
    let Some((program, arguments)) = command.split_first() else {
        return Vec::new();
    };
    if let Some(words) = run_together(program) {
        let message = "etcd and its flags are one word here, and no program has that name";
        let finding =
            member::START_REFUSED.finding(message, "make each a word or a list item of its own");
        let mut launches = follow(launch, &[&words, arguments].concat(), files);
        launches
            .iter_mut()
            .for_each(|launch| launch.findings.push(finding.clone().at(&program.location)));
        return launches;
    }
    let name = file_name(&program.text);
    let through = |read: &dyn Fn(Launch) -> Vec<Launch>| {
        let Some(mut child) = launch.child() else {
            return Vec::new();
        };
        for word in &assignments {
            child.variables.extend(
                word.text
                    .split_once('=')
                    .map(|(name, value)| (name.into(), word.with_text(value))),
            );
        }
        read(child)
    };
    let is_flatcar = flatcar::is_wrapper(&program.text);
    let is_program = is_etcd(name) && !name.contains([':', '=']) && !name.ends_with(".sh");
    let is_variable =
        !program.is_known && !name.ends_with(".sh") && has_only_etcds_flags(arguments);
    if (is_program || is_flatcar) && has_other_job(arguments) {
        Vec::new()
    } else if is_flatcar {
        through(&|child| vec![itself(flatcar::wrap(child, arguments), program, arguments)])
    } else if is_program || is_variable {
        through(&|child| vec![itself(child, program, arguments)])
    } else if let Some((engine, options)) = container_run::split(program, arguments) {
        through(&|child| container_run::read(engine, options, child, files))
    } else if SHELLS.contains(&name) {
        let is_script_flag = |word: &Word| word.text.starts_with('-') && word.text.ends_with('c');
        match (
            arguments
                .iter()
                .position(is_script_flag)
                .map(|at| &arguments[at + 1..]),
            arguments,
        ) {
            (Some([script, rest @ ..]), _) => through(&|child| {
                shell::run_inline(
                    script,
                    rest.get(1..).unwrap_or_default(),
                    child,
                    files,
                    follow,
                )
            }),
            (None, [script, rest @ ..]) => {
                through(&|child| through_script(child, script, rest, files))
            }
            _ => Vec::new(),
        }
    } else if program.text.contains('/')
        && (name.contains("etcd") || name.ends_with(".sh"))
        && !is_tool(name)
    {
        through(&|child| through_script(child, program, arguments, files))
    } else {
        Vec::new()
    }
}

fn run_together(program: &Word) -> Option<Vec<Word>> {
    let (first, rest) = program.text.split_once(' ')?;
    let words = || {
        program
            .text
            .split_ascii_whitespace()
            .map(|word| program.with_text(word))
            .collect()
    };
    (is_etcd(first) && rest.trim_start().starts_with('-')).then(words)
}

/// Returns the members that a script starts, if the script is at hand.
pub fn through_script(
    mut launch: Launch,
    program: &Word,
    arguments: &[Word],
    files: Files,
) -> Vec<Launch> {
    let Some(script) = files.script(program, &launch) else {
        return Vec::new();
    };
    launch.execution.starter = Starter::Wrapper;
    if let Some(finding) = script.encoding_fault(Form::Script) {
        launch.findings.push(finding);
        launch.leave_unread(format!("{} cannot be run", script.text.source.name()));
        return vec![launch];
    }
    shell::run_script(&script.text.source, Some(arguments), launch, files, follow).launches
}

fn itself(mut launch: Launch, program: &Word, arguments: &[Word]) -> Launch {
    launch.execution.program = Some(Located::new(program.text.clone(), &program.location));
    launch.release = launch
        .release
        .or_else(|| EtcdRelease::named_in(&program.text));
    launch.arguments = arguments.to_vec();
    launch
}

/// Handles a command that seems to start etcd, and cannot be followed. Its variables and etcd's
/// flags are taken to arrive.
pub fn unfollowed(mut launch: Launch, command: &[Word]) -> Launch {
    let command = without_wrappers(command).command;
    let program = command.first().map_or("", |word| file_name(&word.text));
    launch.give_up(format!(
        "the arguments that {} passes to etcd cannot be determined",
        super::shown(program)
    ));
    let last_foreign = command
        .iter()
        .rposition(|word| word.text.starts_with('-') && flag_of(word).is_none());
    let own = &command[last_foreign.map_or(0, |at| at + 1)..];
    let own = &own[own
        .iter()
        .position(|word| flag_of(word).is_some())
        .unwrap_or(own.len())..];
    if has_only_etcds_flags(own)
        && own
            .windows(2)
            .all(|pair| pair.iter().any(|word| word.text.starts_with('-')))
    {
        launch
            .variables
            .retain(|name, _| Flag::of_variable(name).is_none());
        launch.arguments = own.to_vec();
    }
    launch
}
