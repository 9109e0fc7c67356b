//! A static Pod's container without a kubelet: its command and environment, under a root that holds
//! only its mounts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use k8s_openapi::api::core::v1::{Container, Pod, Volume, VolumeMount};

use super::Lab;

/// This is logged where this machine cannot make the mounts, which says nothing about the Pod.
pub const NO_SANDBOX: &str = "the container's root could not be built";

/// Takes the root, then a source, a target and `ro` or `rw` for each mount, then `--`, variables
/// and the command.
const ENTER: &str = r#"
root=$1; shift
while [ "$1" != -- ]; do
  if [ -d "$1" ]; then mkdir -p "$root$2"; else mkdir -p "$root${2%/*}"; [ -e "$root$2" ] || : >"$root$2"; fi
  [ -d "$1" ] && [ ! -d "$root$2" ] && { echo "cannot mount a directory on the file $2"; exit 1; }
  [ ! -d "$1" ] && [ -d "$root$2" ] && { echo "cannot mount a file on the directory $2"; exit 1; }
  mount --rbind "$1" "$root$2" || exit 1
  [ "$3" = rw ] || mount -o remount,bind,ro "$root$2" || exit 1
  shift 3
done
shift
exec env -i "$@"
"#;

/// This is what any container has besides its volumes. The libraries stand in for the image's.
const RUNTIME_MOUNTS: [&str; 4] = ["/dev", "/proc", "/lib", "/lib64"];
const PROGRAM: &str = "/usr/local/bin/kube-apiserver";

pub struct StaticPod {
    container: Container,
    volumes: Vec<Volume>,
}

impl StaticPod {
    pub fn parse(manifest: &str) -> Self {
        let pod: serde_json::Value = serde_saphyr::from_str(manifest).unwrap();
        let mut spec = serde_json::from_value::<Pod>(pod).unwrap().spec.unwrap();
        let own = spec
            .containers
            .iter()
            .position(|container| container.name == "kube-apiserver")
            .unwrap();
        Self {
            container: spec.containers.remove(own),
            volumes: spec.volumes.unwrap_or_default(),
        }
    }

    /// Returns each value that a flag is given as `--NAME=VALUE`.
    pub fn values(&self, flag: &str) -> Vec<String> {
        let start = format!("--{flag}=");
        self.arguments()
            .iter()
            .filter_map(|word| word.strip_prefix(&start))
            .map(str::to_owned)
            .collect()
    }

    fn variables(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.container
            .env
            .iter()
            .flatten()
            .map(|it| (it.name.as_str(), it.value.as_deref().unwrap_or("")))
    }

    /// Returns the arguments with `$(NAME)` replaced, as the kubelet does.
    fn arguments(&self) -> Vec<String> {
        let expand = |word: &String| {
            self.variables()
                .rev()
                .fold(word.clone(), |word, (name, value)| {
                    word.replace(&format!("$({name})"), value)
                })
        };
        [&self.container.command, &self.container.args]
            .into_iter()
            .flatten()
            .flatten()
            .skip(1)
            .map(expand)
            .collect()
    }

    /// Returns the command that runs `program` as the container, with the lab's directory `root` as
    /// its root. The lab's file `hosts`, if there is one, is its `/etc/hosts`. Fails with the
    /// reason for which a kubelet would not start it.
    pub fn container(&self, lab: &Lab, root: &str, program: &Path) -> Result<Command, String> {
        let hosts =
            fs::read(lab.path("hosts")).unwrap_or_else(|_| b"127.0.0.1 localhost\n".to_vec());
        lab.write(&format!("{root}/etc/hosts"), hosts);
        lab.write(&format!("{root}/etc/nsswitch.conf"), "hosts: files\n");
        let mut command = lab.command("unshare", "--map-root-user --mount sh -ec");
        command.arg(ENTER.replace(
            "|| exit 1",
            &format!("|| {{ echo \"{NO_SANDBOX}\"; exit 1; }}"),
        ));
        command.arg("sh").arg(lab.path(root));
        for directory in RUNTIME_MOUNTS
            .into_iter()
            .filter(|directory| Path::new(directory).exists())
        {
            command.args([directory, directory, "rw"]);
        }
        command.arg(program).args([PROGRAM, "rw"]);
        let mut mounts: Vec<_> = self.container.volume_mounts.iter().flatten().collect();
        // Runtimes mount parents first.
        mounts.sort_by_key(|mount| Path::new(&mount.mount_path).components().count());
        for mount in mounts {
            let access = if mount.read_only == Some(true) {
                "ro"
            } else {
                "rw"
            };
            command
                .arg(self.source(lab, root, mount)?)
                .args([&mount.mount_path, access]);
        }
        // A short run can do with less garbage collection.
        command.args(["--", "GOGC=400"]).args(
            self.variables()
                .map(|(name, value)| format!("{name}={value}")),
        );
        command
            .arg(on_path("unshare"))
            .arg("--root")
            .arg(lab.path(root))
            .args(["--wd=/", PROGRAM]);
        command.args(self.arguments());
        Ok(command)
    }

    fn source(&self, lab: &Lab, root: &str, mount: &VolumeMount) -> Result<PathBuf, String> {
        let volume = self.volumes.iter().find(|volume| volume.name == mount.name);
        let volume = volume.ok_or(format!("no volume is named {}", mount.name))?;
        // This stands in for what a kubelet would create, so that the host stays as it is.
        let empty = lab.path(format!("{root}-volumes/{}", mount.name));
        let empty_directory = || fs::create_dir_all(&empty).map(|()| empty.clone()).unwrap();
        let Some(host) = &volume.host_path else {
            return Ok(empty_directory());
        };
        let path = PathBuf::from(&host.path);
        let source = match host.type_.as_deref().unwrap_or("") {
            "" | "DirectoryOrCreate" if !path.exists() => empty_directory(),
            "FileOrCreate" if !path.exists() => lab.write(empty.to_str().unwrap(), "").into(),
            "" => path,
            "Directory" | "DirectoryOrCreate" if path.is_dir() => path,
            "File" | "FileOrCreate" if path.is_file() => path,
            kind => {
                return Err(format!(
                    "hostPath type check failed: {} is no {kind}",
                    host.path
                ));
            }
        };
        Ok(mount
            .sub_path
            .as_ref()
            .map_or_else(|| source.clone(), |part| source.join(part)))
    }
}

fn on_path(program: &str) -> PathBuf {
    let directories = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&directories)
        .map(|directory| directory.join(program))
        .find(|path| path.exists())
        .unwrap()
}
