//! Changes one of etcd's settings in a member's own files, and no other byte.
//!
//! There are many ways to write a setting. So each likely edit is tried, the files are read again as their real reader
//! would, and the first edit is kept that gives this setting its value and leaves all others alone.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use host::files::FileMode;
use host::{Context, Memory};
use member_config::{EtcdRelease, MemberConfig, Origin, ReadOptions, Setting, Storage, read_all, variable_name};
use report::Location;
use report::codes::member;

use super::FileSet;
use super::env_file::quote;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SettingsFiles {
    /// On the host. The first is the one that leads to the others.
    #[serde(rename = "settings")]
    pub paths: Vec<PathBuf>,
    /// Whether a shell sources the files of variables.
    pub shell: bool,
    /// What a unit's `%H` stands for.
    pub host_name: Option<String>,
    /// The release of etcd that reads them. None for the image's, or else 3.5.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<EtcdRelease>,
    #[serde(skip)]
    pub texts: FileSet,
}

/// The file, the bytes to replace, and their replacement.
type Edit = (PathBuf, Range<usize>, String);

impl SettingsFiles {
    pub fn editable(&self) -> impl Iterator<Item = (&PathBuf, &String)> {
        self.texts.iter().filter(|(path, _)| !["/lib", "/usr/lib"].iter().any(|packaged| path.starts_with(packaged)))
    }

    pub fn read(&self) -> Option<MemberConfig> {
        let host = Memory::default();
        let name = self.host_name.as_ref().map(|name| (Path::new("/etc/hostname"), name));
        for (path, text) in self.texts.iter().map(|(path, text)| (path.as_path(), text)).chain(name) {
            host.put(path, text.clone(), FileMode::Public);
        }
        let options = ReadOptions { shell: self.shell, release: self.release };
        let (members, _) = read_all(self.paths.get(..1)?, options, &Context::in_memory(host, Timestamp::UNIX_EPOCH));
        <[_; 1]>::try_from(members).ok().map(|[only]| only)
    }

    pub fn set(&mut self, flag: &str, value: &str) -> Result<(), String> {
        let before = self.read().ok_or("its files no longer give one member")?;
        if before.effective.text(flag).as_deref() == Some(value) {
            return Ok(());
        }
        let mut wanted = values(&before);
        wanted.insert(flag.to_owned(), value.to_owned());
        let edits = before.effective.get(flag).into_iter().flat_map(|setting| self.replacements(setting, value));
        let edits: Vec<_> = edits.chain(self.additions(&before, flag, value)).collect();
        // A `$` that we were asked to write is no mistake.
        let errors = |config: &MemberConfig| {
            config.findings.iter().filter(|finding| finding.is_error() && !finding.is(&member::VALUE_MANGLED)).count()
        };
        let is_right = |after: MemberConfig| values(&after) == wanted && errors(&after) <= errors(&before);
        *self = edits
            .into_iter()
            .filter_map(|edit| self.with(edit))
            .find(|edited| edited.read().is_some_and(is_right))
            .ok_or_else(|| {
                format!(
                    "{} cannot be set to {value} in {}",
                    before.effective.spell(flag),
                    before.effective.place(flag).file()
                )
            })?;
        Ok(())
    }

    /// A line that a later one has shadowed goes too.
    pub fn unset(&mut self, flag: &str) -> Result<(), String> {
        loop {
            let before = self.read().ok_or("its files no longer give one member")?;
            let Some(setting) = before.effective.get(flag) else { return Ok(()) };
            let others = |config: &MemberConfig| {
                let errors = config.findings.iter().filter(|finding| finding.is_error()).count();
                (Vec::from_iter(values(config).into_iter().filter(|(name, _)| name != flag)), errors)
            };
            let is_right =
                |after: MemberConfig| others(&after).0 == others(&before).0 && others(&after).1 <= others(&before).1;
            let mut edited = self.removals(setting).into_iter().filter_map(|edit| self.with(edit));
            *self = edited.find(|edited| edited.read().is_some_and(is_right)).ok_or_else(|| {
                format!("{} cannot be taken out of {}", before.effective.spell(flag), setting.location.file())
            })?;
        }
    }

    /// A unit's program, or a Pod's image.
    pub fn set_program(&mut self, program: &str) -> Result<(), String> {
        let before = self.read().ok_or("its files no longer give one member")?;
        let present = before.execution.source().ok_or("they name no program")?;
        let is_right = |after: MemberConfig| {
            after.execution.source().is_some_and(|new| new.value == program) && values(&after) == values(&before)
        };
        if present.value == program {
            return Ok(());
        }
        let edits = self.place_of(&present.location).into_iter().flat_map(|(path, text, bytes)| {
            let inside = text.get(bytes.clone()).and_then(|written| written.rfind(&present.value));
            let exact = inside.map_or(bytes.clone(), |at| bytes.start + at..bytes.start + at + present.value.len());
            let escaped = program.replace('%', "%%");
            [(exact, escaped.clone()), (bytes, yaml::quote(&escaped))].map(|(bytes, new)| (path.clone(), bytes, new))
        });
        let edited = edits.filter_map(|edit| self.with(edit)).find(|edited| edited.read().is_some_and(is_right));
        *self = edited.ok_or_else(|| {
            let (file, old) = (present.location.file(), &present.value);
            format!(
                "{file} cannot be made to start {program}; a package's unit stays as it is, so upgrade {old} itself"
            )
        })?;
        Ok(())
    }

    /// Points a setting at a file of the host. A Pod that would not see it gets a mount for its folder.
    pub fn set_path(&mut self, flag: &str, path: &Path) -> Result<(), String> {
        let text = path.display().to_string();
        let sees_it = |files: &Self| {
            files.read().is_some_and(|config| config.execution.storage(&text) == Storage::Host(path.to_owned()))
        };
        if !sees_it(self) {
            let folder = yaml::quote(&path.parent().unwrap_or(path).display().to_string());
            let mount =
                self.with_item("volumeMounts:", &format!("{{name: etcd-pki, mountPath: {folder}, readOnly: true}}"));
            let volume = format!("{{name: etcd-pki, hostPath: {{path: {folder}, type: DirectoryOrCreate}}}}");
            *self = mount
                .and_then(|files| files.with_item("volumes:", &volume))
                .filter(sees_it)
                .ok_or(format!("its container cannot be given a mount for {folder}"))?;
        }
        self.set(flag, &text)
    }

    fn with(&self, (path, bytes, new): Edit) -> Option<Self> {
        let (_, text) = self.editable().find(|(editable, _)| **editable == path)?;
        let new = if text.contains("\r\n") { new.replace('\n', "\r\n") } else { new };
        let mut edited = self.clone();
        edited.texts.insert(path, format!("{}{new}{}", text.get(..bytes.start)?, text.get(bytes.end..)?));
        Some(edited)
    }

    /// With a new first item in the block list under this key.
    fn with_item(&self, key: &str, item: &str) -> Option<Self> {
        let (path, text) = self.editable().next()?;
        let after_key =
            text.match_indices(key).map(|(at, _)| at).find(|at| text[line_start(text, *at)..*at].trim().is_empty())?;
        let dash = after_key + text[after_key..].find("- ")?;
        let line = line_start(text, dash);
        self.with((path.clone(), line..line, format!("{}- {item}\n", &text[line..dash])))
    }

    /// The file that a setting stands in, its text, and the setting's bytes. A byte order mark shifts those.
    fn place_of(&self, location: &Location) -> Option<(PathBuf, &str, Range<usize>)> {
        let (path, bytes) = (PathBuf::from(location.file()), location.bytes()?);
        let text = self.texts.get(&path)?;
        let shift = text.len().checked_sub(location.source().text().len())?;
        Some((path, text, bytes.start + shift..bytes.end + shift))
    }

    fn replacements(&self, setting: &Setting, value: &str) -> Vec<Edit> {
        let Some((path, text, bytes)) = self.place_of(&setting.location) else { return Vec::new() };
        let inside = text
            .get(bytes.clone())
            .and_then(|written| written.rfind(&setting.text))
            .filter(|_| !setting.text.is_empty());
        let exact = inside.map(|at| (bytes.start + at..bytes.start + at + setting.text.len(), value.to_owned()));
        // The value may come from a variable, or run over several lines.
        let (flag, variable) =
            (format!("--{}={value}", setting.flag.name), format!("{}={value}", variable_name(setting.flag.name)));
        let whole = [quote(value), yaml::quote(value), flag.clone(), yaml::quote(&flag), quote(&variable)]
            .map(|new| (bytes.clone(), new));
        exact.into_iter().chain(whole).map(|(bytes, new)| (path.clone(), bytes, new)).collect()
    }

    /// From its name to the end of its value, and with that its line or the gap before it.
    fn removals(&self, setting: &Setting) -> Vec<Edit> {
        let Some((path, text, bytes)) = self.place_of(&setting.location) else { return Vec::new() };
        let spelled = setting.origin.spell(setting.flag.name);
        let name = spelled.rsplit('.').next().unwrap_or(&spelled);
        let Some(start) = text.get(..bytes.end).and_then(|text| text.rfind(name)) else { return Vec::new() };
        let (mut start, mut end) = (start.min(bytes.start), bytes.end);
        for quote in ['"', '\''] {
            let is_open = |start: usize, end: usize| text[start..end].matches(quote).count() % 2 == 1;
            start -= usize::from(text[..start].ends_with(quote));
            end += usize::from(is_open(start, end) && text[end..].starts_with(quote));
        }
        let line = line_start(text, start)..text[end..].find('\n').map_or(text.len(), |at| end + at + 1);
        let (lead, tail) = (text[line.start..start].trim(), text[end..line.end].trim());
        let is_alone = ["", "-", "export", "Environment="].contains(&lead)
            && (["", "\\", ","].contains(&tail) || tail.starts_with('#'));
        let ends_a_command = tail.is_empty() && text[..line.start].trim_end().ends_with('\\');
        let gap = text[..start].trim_end_matches(|c: char| c.is_whitespace() || c == '\\' || c == ',').len();
        let next = text.len() - text[end..].trim_start_matches([' ', ',']).len();
        let candidates = [
            (is_alone && !ends_a_command, line),
            (gap < start && (!lead.is_empty() || ends_a_command), gap..end),
            (true, start..next),
        ];
        candidates
            .into_iter()
            .filter(|(fits, _)| *fits)
            .map(|(_, bytes)| (path.clone(), bytes, String::new()))
            .collect()
    }

    /// Beside the member's client URL, in the style that that is written in, or else as a variable wherever one counts.
    fn additions(&self, config: &MemberConfig, flag: &str, value: &str) -> Vec<Edit> {
        let (mut edits, variable) = (Vec::new(), variable_name(flag));
        let model = config.effective.get("listen-client-urls").or_else(|| config.effective.given().next());
        if let Some((model, (path, text, bytes))) =
            model.and_then(|model| Some((model, self.place_of(&model.location)?)))
        {
            let (line, argument) = (line_start(text, bytes.start), format!("--{flag}={value}"));
            let (lead, indent) = (&text[line..bytes.start], &text[line..text.len() - text[line..].trim_start().len()]);
            let key = model.origin.spell(flag);
            let section = key.split_once('.').map(|(section, key)| (text.find(&format!("{section}:")), section, key));
            let mut insert = |at: usize, new: String| edits.push((path.clone(), at..at, new));
            match (model.origin, section) {
                (Origin::Flag, _) => {
                    let escaped = argument.replace('%', "%%").replace('$', "$$");
                    for word in [argument.clone(), yaml::quote(&argument.replace("$(", "$$(")), yaml::quote(&escaped)] {
                        if lead.trim() == "-" {
                            insert(line, format!("{lead}{word}\n"));
                        }
                        insert(line, format!("{indent}{word} \\\n"));
                        insert(bytes.end, format!(" {word}"));
                        insert(bytes.end, format!(", {word}"));
                    }
                }
                (Origin::ConfigFile, Some((Some(at), _, key))) => {
                    let next = at + text[at..].find('\n').map_or(0, |end| end + 1);
                    let indent = &text[next..text.len() - text[next..].trim_start().len()];
                    insert(
                        next,
                        format!("{}{key}: {}\n", if indent.is_empty() { "  " } else { indent }, scalar(value)),
                    );
                }
                (Origin::ConfigFile, Some((None, section, key))) => {
                    insert(line, format!("{section}:\n  {key}: {}\n", scalar(value)))
                }
                (Origin::ConfigFile, None) => insert(line, format!("{key}: {}\n", scalar(value))),
                _ if lead.trim_start().starts_with("Environment") => insert(
                    line,
                    format!("{indent}Environment={}\n", quote(&format!("{variable}={value}").replace('%', "%%"))),
                ),
                _ => {}
            }
        }
        for (path, text) in self.editable() {
            let (end, gap) = (text.len()..text.len(), if text.is_empty() || text.ends_with('\n') { "" } else { "\n" });
            let export = if text.contains("export ETCD_") { "export " } else { "" };
            edits.push((path.clone(), end, format!("{gap}{export}{variable}={}\n", quote(value))));
        }
        edits
    }
}

/// Every setting that is given, as etcd gets it.
pub(super) fn values(config: &MemberConfig) -> BTreeMap<String, String> {
    config.effective.given().map(|setting| (setting.flag.name.to_owned(), setting.text.clone())).collect()
}

fn scalar(value: &str) -> String {
    if ["true", "false"].contains(&value) || value.parse::<i64>().is_ok() {
        value.to_owned()
    } else {
        yaml::quote(value)
    }
}

fn line_start(text: &str, offset: usize) -> usize {
    text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |at| at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: &str = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - command:\n    - etcd\n    - --name=a # ours\n    \
        - --listen-client-urls=http://a:1\n    image: etcd:3.5.24\n    name: etcd\n    volumeMounts:\n    - {name: d, mountPath: /d}\n  \
        hostNetwork: true\n  volumes:\n  - {name: d, hostPath: {path: /d}}\n";

    fn files(all: &[(&str, &str)]) -> SettingsFiles {
        let texts = all.iter().map(|(path, text)| (path.into(), (*text).to_owned())).collect();
        SettingsFiles {
            paths: all.iter().map(|(path, _)| path.into()).collect(),
            shell: false,
            host_name: None,
            release: None,
            texts,
        }
    }

    #[test]
    fn one_setting_is_changed_and_one_added_in_the_files_own_style() {
        let packaged = (
            "/lib/systemd/system/etcd.service",
            "[Service]\nEnvironment=ETCD_LISTEN_CLIENT_URLS=http://a:1\nEnvironmentFile=/etc/default/etcd\nExecStart=/usr/bin/etcd\n",
        );
        let unit = "/etc/systemd/system/etcd.service";
        let rows: [(&[(&str, &str)], &str); 8] = [
            (
                &[("/etc/etcd.env", "# ours\nETCD_LISTEN_CLIENT_URLS=http://a:1\nGOGC=50")],
                "# ours\nETCD_LISTEN_CLIENT_URLS=https://a:1\nGOGC=50\nETCD_SNAPSHOT_COUNT=7\n",
            ),
            (
                &[("/etc/etcd.env", "ETCD_LISTEN_CLIENT_URLS=\"http://a:1\"\r\n")],
                "ETCD_LISTEN_CLIENT_URLS=\"https://a:1\"\r\nETCD_SNAPSHOT_COUNT=7\r\n",
            ),
            (
                &[packaged, ("/etc/default/etcd", "## nothing is set\n")],
                "## nothing is set\nETCD_LISTEN_CLIENT_URLS=https://a:1\nETCD_SNAPSHOT_COUNT=7\n",
            ),
            (
                &[(unit, "[Service]\nExecStart=/usr/bin/etcd \\\n  --listen-client-urls http://a:1\n")],
                "[Service]\nExecStart=/usr/bin/etcd \\\n  --snapshot-count=7 \\\n  --listen-client-urls https://a:1\n",
            ),
            (
                &[(unit, "[Service]\nExecStart=/usr/bin/etcd --listen-client-urls=http://a:1 --name a\n")],
                "[Service]\nExecStart=/usr/bin/etcd --listen-client-urls=https://a:1 --snapshot-count=7 --name a\n",
            ),
            (
                &[(unit, "[Service]\nEnvironment=\"ETCD_LISTEN_CLIENT_URLS=http://a:1\"\nExecStart=/usr/bin/etcd\n")],
                "[Service]\nEnvironment=ETCD_SNAPSHOT_COUNT=7\nEnvironment=\"ETCD_LISTEN_CLIENT_URLS=https://a:1\"\nExecStart=/usr/bin/etcd\n",
            ),
            (
                &[("/etc/etcd/etcd.yml", "name: a\nlisten-client-urls: 'http://a:1' # ours\n")],
                "name: a\nsnapshot-count: 7\nlisten-client-urls: 'https://a:1' # ours\n",
            ),
            (
                &[("/etc/kubernetes/manifests/etcd.yaml", POD)],
                &POD.replace("- --listen-client-urls=http:", "- --snapshot-count=7\n    - --listen-client-urls=https:"),
            ),
        ];
        for (before, expected) in rows {
            let (mut edited, (changed, others)) = (files(before), before.split_last().unwrap());
            edited.set("listen-client-urls", "https://a:1").and_then(|()| edited.set("snapshot-count", "7")).unwrap();
            assert_eq!(edited.texts[Path::new(changed.0)], expected);
            assert!(others.iter().all(|(path, text)| edited.texts[Path::new(path)] == *text));
        }
    }

    #[test]
    fn a_setting_is_taken_out_and_nothing_else() {
        let unit = "/etc/systemd/system/etcd.service";
        // What stands between the angle brackets goes.
        for (path, text) in [
            ("/etc/etcd.env", "# ours\n<ETCD_SNAPSHOT_COUNT=1\n>ETCD_NAME=a\n<ETCD_SNAPSHOT_COUNT=\"7\"\r\n>GOGC=50\n"),
            (unit, "[Service]\nExecStart=/usr/bin/etcd \\\n<  --snapshot-count 7 \\\n>  --name a\n"),
            (unit, "[Service]\nExecStart=/usr/bin/etcd --name a< \\\n  --snapshot-count=7>\nUser=etcd\n"),
            (unit, "[Service]\nExecStart=/usr/bin/etcd< --snapshot-count=7> --name a\n"),
            (unit, "[Service]\n<Environment=\"ETCD_SNAPSHOT_COUNT=7\"\n>ExecStart=/usr/bin/etcd --name a\n"),
            (unit, "[Service]\nEnvironment=<ETCD_SNAPSHOT_COUNT=7 >GOGC=50\nExecStart=/usr/bin/etcd --name a\n"),
            ("/etc/etcd/etcd.yml", "name: a\n<snapshot-count: 7 # ours\n>data-dir: /d\n"),
            ("/etc/kubernetes/manifests/etcd.yaml", &POD.replace("    image", "<    - --snapshot-count=7\n>    image")),
        ] {
            let mut edited = files(&[(path, &text.replace(['<', '>'], ""))]);
            edited.unset("snapshot-count").unwrap();
            assert_eq!(edited.texts[Path::new(path)], text.split(['<', '>']).step_by(2).collect::<String>());
        }
    }

    #[test]
    fn a_program_or_an_image_is_exchanged() {
        let (unit, text) = ("/etc/systemd/system/etcd.service", "[Service]\nExecStart=/usr/bin/etcd --name etcd\n");
        for (path, before, program, after) in [
            (unit, text, "/opt/3.6/etcd", text.replace("/usr/bin/", "/opt/3.6/")),
            (unit, text, "/opt/100% new/etcd", text.replace("/usr/bin/etcd", "\"/opt/100%% new/etcd\"")),
            (
                "/etc/kubernetes/manifests/etcd.yaml",
                POD,
                "r.example/etcd:3.5.30-0",
                POD.replace("etcd:3.5.24", "r.example/etcd:3.5.30-0"),
            ),
        ] {
            let mut edited = files(&[(path, before)]);
            edited.set_program(program).unwrap();
            assert_eq!(edited.texts[Path::new(path)], after);
        }
        let mut packaged = files(&[("/lib/systemd/system/etcd.service", text)]);
        packaged.set_program("/usr/bin/etcd").unwrap();
        assert!(packaged.set_program("/opt/etcd").unwrap_err().contains("upgrade /usr/bin/etcd itself"));
    }

    #[test]
    fn an_awkward_path_reaches_etcd_as_it_is() {
        let path = Path::new("/etc/it's 100% $HOME $(X)/a: #b.crt");
        let unit = "[Service]\nExecStart=/usr/bin/etcd --listen-client-urls=http://a:1\n";
        for file in [
            ("/etc/etcd.env", "ETCD_NAME=a\n"),
            ("/etc/systemd/system/etcd.service", unit),
            ("/etc/kubernetes/manifests/etcd.yaml", POD),
        ] {
            let mut edited = files(&[file]);
            edited.set_path("cert-file", path).unwrap();
            let config = edited.read().unwrap();
            assert_eq!(
                config.execution.storage(&config.effective.text("cert-file").unwrap()),
                Storage::Host(path.to_owned())
            );
        }
    }

    #[test]
    fn a_packages_own_flag_is_not_edited() {
        let mut packaged =
            files(&[("/lib/systemd/system/etcd.service", "[Service]\nExecStart=/usr/bin/etcd --snapshot-count=1\n")]);
        assert!(packaged.set("snapshot-count", "7").unwrap_err().contains("/lib/systemd/system/etcd.service"));
    }
}
