//! From the two readings of a launch to a member, by the release that fits.

use report::codes::member;
use report::{Finding, Severity};

use super::documents::{Document, Documents};
use super::launch::Launch;
use super::{EtcdRelease, Form, MemberConfig, Starter, container, partial, precedence};
use crate::release_guess::ReleaseGuess;

pub struct Assembler<'a> {
    pub document: &'a Document,
    pub documents: &'a Documents<'a>,
    /// The user has named this release, which outranks what the files say.
    pub release: Option<EtcdRelease>,
    /// This is the release that an installer downloads.
    pub installed: Option<EtcdRelease>,
    /// This tells whether a running member may yet tell its release, so that the reading of each
    /// release must be kept.
    pub may_learn_release: bool,
}

#[derive(Clone, Copy)]
enum ReleaseChoice {
    Known(EtcdRelease),
    Guessed(EtcdRelease),
}

impl Assembler<'_> {
    pub fn member(&self, real: Launch, fixed: Launch) -> MemberConfig {
        let stated = self
            .release
            .or(fixed.release)
            .or_else(|| by_variables(&fixed))
            .or(self.installed);
        let read = |release| self.read_as(release, real.clone(), fixed.clone());
        if let Some(release) = stated {
            return self.read_as(ReleaseChoice::Known(release), real, fixed);
        }
        let mut member = read(ReleaseChoice::Guessed(EtcdRelease::default()));
        if let Some(guess) = ReleaseGuess::from_settings(&member.intended) {
            member = read(ReleaseChoice::Guessed(guess.release));
            member.findings.push(guess.reason);
        }
        if self.may_learn_release {
            member.by_release = EtcdRelease::SUPPORTED
                .map(|release| read(ReleaseChoice::Known(release)))
                .into();
        }
        member
    }

    fn read_as(&self, choice: ReleaseChoice, mut real: Launch, mut fixed: Launch) -> MemberConfig {
        let (ReleaseChoice::Known(release) | ReleaseChoice::Guessed(release)) = choice;
        real.release = matches!(choice, ReleaseChoice::Known(_)).then_some(release);
        fixed.release = real.release;
        let home = fixed.home.clone();
        let form = fixed.form;
        let given_up = if fixed.execution.starter == Starter::Unknown {
            fixed.unread.last().cloned()
        } else {
            None
        };
        let effective = precedence::resolve(&mut real, release, self.document, self.documents);
        let intended = precedence::resolve(&mut fixed, release, self.document, self.documents);
        let stops = [
            &member::ARGUMENT,
            &member::START_REFUSED,
            &member::FLAG_AND_VARIABLE,
            &member::VALUE_INVALID,
        ];
        let is_never_started = effective.has_unknown_flag
            || real
                .findings
                .iter()
                .any(|finding| stops.iter().any(|code| finding.is(code)))
            || (real.execution.program.is_none() && fixed.execution.program.is_some());
        let Launch {
            mut findings,
            unread,
            execution,
            mut variables,
            ..
        } = fixed;

        findings.extend(
            given_up.map(|why| unfollowed(&why, intended.given().next().is_some()).at(&home)),
        );
        findings.extend(container::unreached_port(&execution, &intended));
        findings.extend(release.note().map(|note| note.at(&home)));
        let is_proxy = |name: &str| {
            ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].contains(&&*name.to_ascii_uppercase())
        };
        let mut member = MemberConfig {
            path: self.document.path.clone(),
            form,
            home,
            effective,
            is_never_started,
            intended,
            findings,
            unread,
            execution,
            etcdctl_endpoints: variables.remove("ETCDCTL_ENDPOINTS"),
            proxy_variables: real
                .variables
                .into_iter()
                .filter(|(name, _)| is_proxy(name))
                .collect(),
            by_release: Vec::new(),
        };
        let is_lone = matches!(form, Form::EnvironmentFile | Form::Shell | Form::Flags);
        if let Some(note) = partial::missing_group(&member.intended)
            && is_lone
        {
            member.findings.push(note);
            member.leave_unread("a unit may hold the rest");
        }
        member
    }
}

fn unfollowed(why: &str, has_settings: bool) -> Finding {
    let (effect, severity) = if has_settings {
        (
            "only the settings in these files are checked",
            Severity::Note,
        )
    } else {
        ("no setting is checked", Severity::Warning)
    };
    let fix = "also name the file that holds etcd's own settings: its environment file, config \
               file or start script";
    member::FORM
        .finding(format!("{why}, so {effect}"), fix)
        .with_severity(severity)
}

/// Returns the release in the variables that wrappers and installers choose it by.
fn by_variables(launch: &Launch) -> Option<EtcdRelease> {
    ["ETCD_IMAGE", "ETCD_IMAGE_TAG", "ETCD_VERSION", "ETCD_VER"]
        .into_iter()
        .find_map(|name| {
            EtcdRelease::leading(
                launch
                    .variables
                    .get(name)?
                    .text
                    .split('@')
                    .next()?
                    .rsplit(':')
                    .next()?,
            )
        })
}
