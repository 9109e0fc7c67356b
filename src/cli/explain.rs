//! `explain`

use report::{Code, Failure, Report, codes};

/// Say what a finding code means and how to fix it
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd explain
  kubeadm-etcd explain etcd-peer-port")]
pub struct Arguments {
    /// A finding's code. Without one, all are listed
    #[arg(value_parser = codes::find)]
    code: Option<&'static Code>,
}

pub fn run(arguments: &Arguments, report: &mut Report) -> Result<(), Failure> {
    match arguments.code {
        Some(code) => {
            let title = format!("{} ({})", code.name, code.severity.name());
            let fix = format!("Fix: {}", code.remedy);
            report.say_all([&title, "", code.meaning, "", &fix]);
            report.set("codes", [code]);
        }
        None => {
            for (subject, codes) in codes::by_subject() {
                report.say(format!("{subject}:"));
                report.say_all(
                    codes
                        .iter()
                        .map(|code| format!("  {:<34} {}", code.name, code.severity.name())),
                );
            }
            report.set("codes", codes::all().collect::<Vec<_>>());
        }
    }
    Ok(())
}
