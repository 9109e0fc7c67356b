//! The edits of a file's text that might set or remove a setting. The editor tries each, and keeps
//! the first that works.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use report::Location;

use crate::portable::quote;
use crate::{MemberConfig, Origin, Setting, variable_name};

pub(crate) struct Edit {
    pub path: PathBuf,
    pub replaced: Range<usize>,
    pub replacement: String,
}

impl Edit {
    pub fn insert(path: &Path, at: usize, text: String) -> Self {
        Self::replace(path, at..at, text)
    }

    pub fn replace(path: &Path, replaced: Range<usize>, replacement: String) -> Self {
        Self {
            path: path.to_owned(),
            replaced,
            replacement,
        }
    }
}

/// This holds the text of each of a member's files, by its path.
pub(crate) struct Edits<'a>(pub &'a BTreeMap<PathBuf, String>);

/// This says where something is written.
struct Place<'a> {
    path: &'a Path,
    text: &'a str,
    bytes: Range<usize>,
}

impl Place<'_> {
    /// Returns the bytes of a value inside the place, which may also hold its name or quotes.
    fn bytes_of(&self, value: &str) -> Option<Range<usize>> {
        let start = self.bytes.start + self.text.get(self.bytes.clone())?.rfind(value)?;
        (!value.is_empty()).then_some(start..start + value.len())
    }
}

impl Edits<'_> {
    fn place_of(&self, location: &Location) -> Option<Place<'_>> {
        let bytes = location.bytes()?;
        let (path, text) = self.0.get_key_value(Path::new(location.file()))?;
        // The reader does not count a byte order mark.
        let shift = text.len().checked_sub(location.source().text().len())?;
        Some(Place {
            path,
            text,
            bytes: bytes.start + shift..bytes.end + shift,
        })
    }

    pub fn for_program(&self, location: &Location, present: &str, program: &str) -> Vec<Edit> {
        let Some(place) = self.place_of(location) else {
            return Vec::new();
        };
        let exact = place.bytes_of(present).unwrap_or(place.bytes.clone());
        let escaped = program.replace('%', "%%");
        let quoted = yaml::quote(&escaped);
        vec![
            Edit::replace(place.path, exact, escaped),
            Edit::replace(place.path, place.bytes, quoted),
        ]
    }

    pub fn replacements(&self, setting: &Setting, value: &str) -> Vec<Edit> {
        let Some(place) = self.place_of(&setting.location) else {
            return Vec::new();
        };
        let exact = place
            .bytes_of(&setting.text)
            .map(|bytes| Edit::replace(place.path, bytes, value.to_owned()));
        // The old value may come from a variable, or run over several lines.
        let flag = format!("--{}={value}", setting.flag.name);
        let variable = format!("{}={value}", variable_name(setting.flag.name));
        let whole = [
            quote(value),
            yaml::quote(value),
            flag.clone(),
            yaml::quote(&flag),
            quote(&variable),
        ];
        exact
            .into_iter()
            .chain(whole.map(|new| Edit::replace(place.path, place.bytes.clone(), new)))
            .collect()
    }

    /// Each edit takes out the setting's name and value, and with them their line or the gap beside
    /// them.
    pub fn removals(&self, setting: &Setting) -> Vec<Edit> {
        let Some(Place { path, text, bytes }) = self.place_of(&setting.location) else {
            return Vec::new();
        };
        let spelled = setting.origin.spell(setting.flag.name);
        let name = spelled.rsplit('.').next().unwrap_or(&spelled);
        let Some(name_start) = text.get(..bytes.end).and_then(|text| text.rfind(name)) else {
            return Vec::new();
        };
        let mut start = name_start.min(bytes.start);
        let mut end = bytes.end;
        for quote in ['"', '\''] {
            start -= usize::from(text[..start].ends_with(quote));
            let is_open = text[start..end].matches(quote).count() % 2 == 1;
            end += usize::from(is_open && text[end..].starts_with(quote));
        }
        let line =
            line_start(text, start)..text[end..].find('\n').map_or(text.len(), |at| end + at + 1);
        let before = text[line.start..start].trim();
        let after = text[end..line.end].trim();
        let is_alone = ["", "-", "export", "Environment="].contains(&before)
            && (["", "\\", ","].contains(&after) || after.starts_with('#'));
        let ends_a_command = after.is_empty() && text[..line.start].trim_end().ends_with('\\');
        let previous_end = text[..start]
            .trim_end_matches(|c: char| c.is_whitespace() || c == '\\' || c == ',')
            .len();
        let next_start = text.len() - text[end..].trim_start_matches([' ', ',']).len();

        let mut ranges = Vec::new();
        if is_alone && !ends_a_command {
            ranges.push(line);
        }
        if previous_end < start && (!before.is_empty() || ends_a_command) {
            ranges.push(previous_end..end);
        }
        ranges.push(start..next_start);
        ranges
            .into_iter()
            .map(|bytes| Edit::replace(path, bytes, String::new()))
            .collect()
    }

    /// A new setting goes beside the member's client URL and in its style, or else at the end of a
    /// file of variables.
    pub fn additions(&self, config: &MemberConfig, flag: &str, value: &str) -> Vec<Edit> {
        let model = config
            .effective
            .get("listen-client-urls")
            .or_else(|| config.effective.given().next());
        let mut edits = model.map_or_else(Vec::new, |model| self.beside(model, flag, value));
        // A unit takes no bare variable, and each try costs a reading of all the files.
        let is_unit = |path: &Path| path.extension().is_some_and(|end| end == "service");
        for (path, text) in self.0.iter().filter(|(path, _)| !is_unit(path)) {
            let gap = if text.is_empty() || text.ends_with('\n') {
                ""
            } else {
                "\n"
            };
            let export = if text.contains("export ETCD_") {
                "export "
            } else {
                ""
            };
            let line = format!("{gap}{export}{}={}\n", variable_name(flag), quote(value));
            edits.push(Edit::insert(path, text.len(), line));
        }
        edits
    }

    fn beside(&self, model: &Setting, flag: &str, value: &str) -> Vec<Edit> {
        let Some(Place { path, text, bytes }) = self.place_of(&model.location) else {
            return Vec::new();
        };
        let line = line_start(text, bytes.start);
        let before = &text[line..bytes.start];
        let indent = indent_at(text, line);
        match model.origin {
            Origin::Flag => {
                let argument = format!("--{flag}={value}");
                let for_pod = yaml::quote(&argument.replace("$(", "$$("));
                let for_unit = yaml::quote(&argument.replace('%', "%%").replace('$', "$$"));
                let mut edits = Vec::new();
                for word in [argument, for_pod, for_unit] {
                    if before.trim() == "-" {
                        edits.push(Edit::insert(path, line, format!("{before}{word}\n")));
                    }
                    edits.push(Edit::insert(path, line, format!("{indent}{word} \\\n")));
                    edits.push(Edit::insert(path, bytes.end, format!(" {word}")));
                    edits.push(Edit::insert(path, bytes.end, format!(", {word}")));
                }
                edits
            }
            Origin::ConfigFile => vec![config_file_addition(
                path,
                text,
                line,
                &model.origin.spell(flag),
                value,
            )],
            _ if before.trim_start().starts_with("Environment") => {
                let assignment =
                    quote(&format!("{}={value}", variable_name(flag)).replace('%', "%%"));
                vec![Edit::insert(
                    path,
                    line,
                    format!("{indent}Environment={assignment}\n"),
                )]
            }
            _ => Vec::new(),
        }
    }
}

/// `key` is `name` or `section.name`. A new key or section goes before the line that starts at
/// `line`.
fn config_file_addition(path: &Path, text: &str, line: usize, key: &str, value: &str) -> Edit {
    let value = scalar(value);
    let Some((section, name)) = key.split_once('.') else {
        return Edit::insert(path, line, format!("{key}: {value}\n"));
    };
    let Some(heading) = text.find(&format!("{section}:")) else {
        return Edit::insert(path, line, format!("{section}:\n  {name}: {value}\n"));
    };
    let first_entry = heading + text[heading..].find('\n').map_or(0, |end| end + 1);
    let indent = match indent_at(text, first_entry) {
        "" => "  ",
        indent => indent,
    };
    Edit::insert(path, first_entry, format!("{indent}{name}: {value}\n"))
}

fn indent_at(text: &str, line: usize) -> &str {
    &text[line..text.len() - text[line..].trim_start().len()]
}

fn scalar(value: &str) -> String {
    if ["true", "false"].contains(&value) || value.parse::<i64>().is_ok() {
        value.to_owned()
    } else {
        yaml::quote(value)
    }
}

pub(crate) fn line_start(text: &str, offset: usize) -> usize {
    text.get(..offset)
        .and_then(|before| before.rfind('\n'))
        .map_or(0, |at| at + 1)
}
