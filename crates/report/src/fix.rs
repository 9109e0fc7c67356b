//! What to do about a finding: words, and among them commands that can be pasted.

use std::fmt;
use std::ops::Add;

use text::shell;

/// Build one with `+`, so that its commands stay values until the report knows the user's flags.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fix(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Words(String),
    Command(Command),
}

/// A rule says what must run. Only the report knows how the user reached the node or the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// These are the arguments of a kubeadm-etcd command that takes `--ssh HOST` and `--rootfs`.
    Own(Vec<String>),
    /// This is such a command with a word such as `PATH`, which only the user can fill in.
    OwnToComplete(Vec<String>),
    /// These are the arguments of a `members` command that changes a cluster, quoted for a shell.
    Change(String),
    /// This is a change with a word such as `HOST`, which only the user can fill in.
    ChangeToComplete(String),
    /// This reads the members' hosts into the cluster directory again.
    Refresh,
    /// This script runs as root on the node.
    Shell(String),
    /// This line runs as it is, where the user ran kubeadm-etcd.
    Line(String),
}

/// This is how the user reached the node and the cluster. The default is this machine.
#[derive(Clone, Debug, Default)]
pub struct Route {
    /// These are the flags that take a kubeadm-etcd command to the node.
    pub flags: Vec<String>,
    /// These are the words that run a command there as root, such as `ssh cp-1 sudo`.
    pub login: Vec<String>,
    /// These are `--dir` and the flags for ssh, if the user named a cluster directory.
    pub directory: Option<Vec<String>>,
    /// These are the further flags of this run that only a change takes, such as `--identity`.
    pub change_flags: Vec<String>,
}

impl Route {
    fn reaches_hosts(&self) -> bool {
        self.directory.iter().flatten().any(|flag| flag == "--ssh")
    }
}

impl Fix {
    /// The command ends the fix, after a colon.
    pub fn by(text: impl Into<Fix>, command: Command) -> Self {
        text.into() + ": " + command
    }

    pub fn run(command: Command) -> Self {
        Self::from("run ") + command
    }

    /// Tells whether it has a command that changes the cluster.
    pub fn has_change(&self) -> bool {
        self.0
            .iter()
            .any(|part| matches!(part, Part::Command(Command::Change(_))))
    }

    /// Writes the user's flags into the commands. One that still has a blank becomes mere words.
    pub(crate) fn follow(&mut self, route: &Route) {
        let mut hint = Some(" (members adopt makes DIR)").filter(|_| route.directory.is_none());
        for part in &mut self.0 {
            let Part::Command(command) = part else {
                continue;
            };
            let line = command.line(route);
            *part = match command {
                Command::Change(_) if route.directory.is_some() => {
                    Part::Command(Command::Line(line))
                }
                Command::Refresh if !route.reaches_hosts() => {
                    Part::Words(format!("{line} with --ssh, or with each member's files"))
                }
                Command::Change(_) | Command::ChangeToComplete(_) => {
                    Part::Words(line + hint.take().unwrap_or_default())
                }
                Command::OwnToComplete(_) => Part::Words(line),
                _ => Part::Command(Command::Line(line)),
            };
        }
    }

    pub(crate) fn line(&self) -> Option<&str> {
        self.lines().next()
    }

    /// Returns the commands that can run as they are, once the fix has followed a route.
    pub(crate) fn lines(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Command(Command::Line(line)) => Some(line.as_str()),
            _ => None,
        })
    }

    pub(crate) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.0.iter_mut().filter_map(|part| match part {
            Part::Words(text) | Part::Command(Command::Line(text)) => Some(text),
            Part::Command(_) => None,
        })
    }
}

impl Command {
    pub fn own(words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Own(words.into_iter().map(Into::into).collect())
    }

    /// Adds a flag whose value only the user knows to one of our own commands.
    pub fn with_blank(self, flag: &str, blank: &str) -> Self {
        match self {
            Self::Own(mut words) | Self::OwnToComplete(mut words) => {
                words.extend([flag, blank].map(str::to_owned));
                Self::OwnToComplete(words)
            }
            other => other,
        }
    }

    pub fn change(arguments: impl Into<String>) -> Self {
        Self::Change(arguments.into())
    }

    pub fn line(&self, route: &Route) -> String {
        let quoted = |words: &[String]| {
            words
                .iter()
                .map(|word| format!(" {}", shell(word)))
                .collect::<String>()
        };
        match self {
            Self::Own(words) | Self::OwnToComplete(words) => {
                format!("kubeadm-etcd{}{}", quoted(words), quoted(&route.flags))
            }
            Self::Change(arguments) | Self::ChangeToComplete(arguments) => {
                let flags = route.directory.as_deref();
                let flags = flags.map_or(" --dir DIR --ssh".to_owned(), quoted);
                format!(
                    "kubeadm-etcd members {arguments}{flags}{}",
                    quoted(&route.change_flags)
                )
            }
            Self::Refresh => {
                let flags = route.directory.as_deref();
                let flags = flags.map_or(" --dir DIR".to_owned(), quoted);
                format!("kubeadm-etcd members adopt --refresh{flags}")
            }
            Self::Shell(script) if route.login.is_empty() => script.clone(),
            // On standard input the script needs no second layer of quotes for the node's shell.
            Self::Shell(script) => {
                format!("printf %s {} |{} sh", shell(script), quoted(&route.login))
            }
            Self::Line(line) => line.clone(),
        }
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| match part {
            Part::Words(text) => f.write_str(text),
            Part::Command(command) => f.write_str(&command.line(&Route::default())),
        })
    }
}

impl<More: Into<Fix>> Add<More> for Fix {
    type Output = Self;

    fn add(mut self, more: More) -> Self {
        self.0.extend(more.into().0);
        self
    }
}

impl From<String> for Fix {
    fn from(text: String) -> Self {
        Self(vec![Part::Words(text)])
    }
}

impl From<&str> for Fix {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&String> for Fix {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl From<Command> for Fix {
    fn from(command: Command) -> Self {
        Self(vec![Part::Command(command)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn a_command_takes_the_users_way_to_the_node() {
        let route = Route {
            flags: words("--ssh cp-1"),
            login: words("ssh cp-1 sudo"),
            ..Route::default()
        };

        let renew = Command::own(["renew", "--config", "my file"]);
        assert_eq!(
            renew.line(&route),
            "kubeadm-etcd renew --config 'my file' --ssh cp-1"
        );
        let chmod = Command::Shell("chmod 600 /key".to_owned());
        assert_eq!(chmod.line(&Route::default()), "chmod 600 /key");
        assert_eq!(
            chmod.line(&route),
            "printf %s 'chmod 600 /key' | ssh cp-1 sudo sh"
        );
    }

    #[test]
    fn only_a_command_without_a_blank_is_offered_for_pasting() {
        let fix = Fix::run(Command::change("replace a")) + ", or " + Command::Shell("true".into());

        let mut without_directory = fix.clone();
        without_directory.follow(&Route::default());
        assert_eq!(
            without_directory.to_string(),
            "run kubeadm-etcd members replace a --dir DIR --ssh (members adopt makes DIR), or true"
        );
        assert_eq!(without_directory.line(), Some("true"));

        let mut with_directory = fix;
        with_directory.follow(&Route {
            directory: Some(words("--dir c --ssh")),
            ..Route::default()
        });
        assert_eq!(
            with_directory.line(),
            Some("kubeadm-etcd members replace a --dir c --ssh")
        );
    }
}
