//! From the two readings of a launch to a member, by the release that fits.

use report::codes::member;
use report::{Finding, Severity};

use super::command::flag_of;
use super::documents::{Document, Documents};
use super::launch::Launch;
use super::{EtcdRelease, Form, MemberConfig, Starter, ValueKind, container, partial, precedence};

pub struct Assembler<'a> {
    pub document: &'a Document,
    pub documents: &'a Documents<'a>,
    /// The user's word, which outranks the files'.
    pub release: Option<EtcdRelease>,
    /// What an installer downloads.
    pub installed: Option<EtcdRelease>,
    /// Whether the flags may tell a release that nothing names. Not where etcd may have failed on one of them.
    pub infers_release: bool,
}

impl Assembler<'_> {
    pub fn member(&self, mut real: Launch, mut fixed: Launch) -> MemberConfig {
        let stated = self.release.or(fixed.release).or_else(|| by_variables(&fixed)).or(self.installed);
        (real.release, fixed.release) = (stated, stated);
        let (inferred, why) = by_flags(&fixed).filter(|_| stated.is_none() && self.infers_release).unzip();
        let (release, home, form) = (stated.or(inferred).unwrap_or_default(), fixed.home.clone(), fixed.form);
        let given_up = fixed.unread.last().cloned().filter(|_| fixed.execution.starter == Starter::Unknown);
        let effective = precedence::resolve(&mut real, release, self.document, self.documents);
        let intended = precedence::resolve(&mut fixed, release, self.document, self.documents);
        let stops = [&member::ARGUMENT, &member::START_REFUSED, &member::FLAG_AND_VARIABLE, &member::VALUE_INVALID];
        let is_never_started = effective.has_unknown_flag
            || real.findings.iter().any(|finding| stops.iter().any(|code| finding.is(code)))
            || (real.execution.program.is_none() && fixed.execution.program.is_some());
        let Launch { mut findings, unread, execution, mut variables, .. } = fixed;
        findings.extend(why);
        findings.extend(given_up.map(|why| unfollowed(&why, intended.given().next().is_some()).at(&home)));
        findings.extend(container::unreached_port(&execution, &intended));
        findings.extend(release.note().map(|note| note.at(&home)));
        let is_proxy = |name: &str| ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].contains(&&*name.to_ascii_uppercase());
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
            proxy_variables: real.variables.into_iter().filter(|(name, _)| is_proxy(name)).collect(),
        };
        let is_lone = matches!(form, Form::EnvironmentFile | Form::Shell | Form::Flags);
        if let Some(note) = partial::missing_group(&member.intended).filter(|_| is_lone) {
            member.findings.push(note);
            member.leave_unread("a unit may hold the rest");
        }
        member
    }
}

fn unfollowed(why: &str, has_settings: bool) -> Finding {
    let (effect, severity) = match has_settings {
        true => ("only the settings at hand are judged", Severity::Note),
        false => ("no setting is judged", Severity::Warning),
    };
    let fix = "also name the file that holds etcd's own settings: its environment file, config file or start script";
    member::FORM.finding(format!("{why}, so {effect}"), fix).with_severity(severity)
}

/// Those that wrappers and installers choose the release by.
fn by_variables(launch: &Launch) -> Option<EtcdRelease> {
    ["ETCD_IMAGE", "ETCD_IMAGE_TAG", "ETCD_VERSION", "ETCD_VER"]
        .into_iter()
        .find_map(|name| EtcdRelease::leading(launch.variables.get(name)?.text.split('@').next()?.rsplit(':').next()?))
}

/// The nearest release that has all the flags, where the default one lacks one.
fn by_flags(launch: &Launch) -> Option<(EtcdRelease, Finding)> {
    let flags = || launch.arguments.iter().filter_map(|word| Some((flag_of(word)?, word)));
    let (odd, word) = flags().find(|(flag, _)| !flag.is_in(EtcdRelease::default()))?;
    let release = EtcdRelease::NEIGHBOURS.into_iter().find(|release| flags().all(|(flag, _)| flag.is_in(*release)))?;
    let (code, severity, fact) = match release < EtcdRelease::default() {
        true => (&member::SETTING_REMOVED, Severity::Warning, format!("was removed after etcd {}: later", odd.last)),
        false => (&member::SETTING_UNKNOWN, Severity::Note, format!("came with etcd {}: earlier", odd.first)),
    };
    let message = format!("--{} {fact} releases refuse to start, so the settings are judged for {release}", odd.name);
    let finding = code.finding(message, "name the release that you run with --etcd-version");
    // A report shows the line of a place.
    let place = if odd.kind == ValueKind::Secret { word.location.source().whole() } else { word.location.clone() };
    Some((release, finding.at(&place).with_severity(severity)))
}
