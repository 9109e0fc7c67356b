//! What comes of lines that do not reach etcd.

use super::{ENV, Member};

const DROPPED: &str = "error member-line-dropped";

table! { Member::new() => Member::check_settings;
    all_lines: [DROPPED], "starts alone with its defaults", |it| it.edit(ENV, "ETCD_", "export ETCD_");
    the_list_of_members: [DROPPED], "starts alone, as a new cluster", |it| it.edit(ENV, "CLUSTER=", "CLUSTER: ");
    the_clients_ca: [DROPPED], "client certificate auth off", |it| it.edit(ENV, "ETCD_TRUSTED", "export ETCD_TRUSTED");
    a_key: [DROPPED], "as the file stands, etcd refuses to start", |it| it.edit(ENV, "ETCD_KEY", "export ETCD_KEY");
    a_further_setting: [DROPPED], "etcd gets no ETCD_LOG_LEVEL", |it| it.append(ENV, "export ETCD_LOG_LEVEL=debug");
    a_line_that_changes_nothing: ["warning member-line-dropped"], "export", |it| it.append(ENV, "export ETCD_NAME=a");
    a_line_that_hides_a_fault: [DROPPED, "error member-value-invalid"], "once the lines above are fixed", |it| {
        it.append(ENV, "export ETCD_QUOTA_BACKEND_BYTES=8GB")
    };
}
