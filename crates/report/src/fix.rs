//! What to do about a finding: words, and where there is one, a command that can be pasted.

use std::fmt;

use text::shell;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fix {
    pub text: String,
    /// It is boxed since findings are also errors, and a large one slows every `Result`.
    pub command: Option<Box<Command>>,
}

/// A rule says what must run on the node. Only the report knows how the user reached that node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// These are the arguments of a kubeadm-etcd command that takes `--ssh` and `--rootfs`.
    Own(Vec<String>),
    /// This script runs as root on the node.
    Shell(String),
    /// This line runs as it is, where the user ran kubeadm-etcd.
    Line(String),
}

/// This is how the user reached the node. The default is this machine.
#[derive(Clone, Debug, Default)]
pub struct Route {
    /// These are the flags that take a kubeadm-etcd command there.
    pub flags: Vec<String>,
    /// These are the words that run a command there as root, such as `ssh cp-1 sudo`.
    pub login: Vec<String>,
}

impl Fix {
    /// The command ends the fix, after a colon. The text may be empty.
    pub fn by(text: impl Into<String>, command: Command) -> Self {
        Self {
            text: text.into(),
            command: Some(Box::new(command)),
        }
    }
}

impl Command {
    pub fn own(words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Own(words.into_iter().map(Into::into).collect())
    }

    pub fn line(&self, route: &Route) -> String {
        let quoted = |words: &[String]| {
            words
                .iter()
                .map(|word| format!(" {}", shell(word)))
                .collect::<String>()
        };
        match self {
            Self::Own(words) => format!("kubeadm-etcd{}{}", quoted(words), quoted(&route.flags)),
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
        match self
            .command
            .as_ref()
            .map(|command| command.line(&Route::default()))
        {
            None => f.write_str(&self.text),
            Some(line) if self.text.is_empty() => f.write_str(&line),
            Some(line) => write!(f, "{}: {line}", self.text),
        }
    }
}

impl From<String> for Fix {
    fn from(text: String) -> Self {
        Self {
            text,
            command: None,
        }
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
        Self::by("", command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_takes_the_users_way_to_the_node() {
        let words = |text: &str| text.split(' ').map(str::to_owned).collect();
        let route = Route {
            flags: words("--ssh cp-1"),
            login: words("ssh cp-1 sudo"),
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
}
