//! The troubleshooting page names only commands and codes that exist.

use lab::{Lab, project_file};

#[test]
fn every_row_leads_to_a_command_and_its_codes() {
    let lab = Lab::new();
    let page = std::fs::read_to_string(project_file("docs/reference/log-messages.md")).unwrap();
    let codes = lab.json("explain").stdout;
    let rows: Vec<Vec<_>> = page
        .lines()
        .filter(|line| line.starts_with("| `"))
        .map(|line| line.split(" | ").collect())
        .collect();
    assert!(rows.len() > 30);
    for row in rows {
        let [_, _, command, named] = row[..] else {
            panic!("not four cells: {row:?}")
        };
        lab.run(&format!("{} --help", command.trim_matches('`')))
            .succeeds();
        for code in named.split('`').skip(1).step_by(2) {
            assert!(codes.contains(&format!("\"{code}\"")), "{code}");
        }
    }
}
