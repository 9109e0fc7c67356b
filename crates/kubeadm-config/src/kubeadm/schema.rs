//! The keys of kubeadm's config kinds, and the API versions that have each.

use Shape::{Any, Bool, Dictionary, Duration, Integer, List, Object, Text};

use super::release::ApiVersion::{
    self, V1, V1Alpha1, V1Alpha2, V1Alpha3, V1Beta1, V1Beta2, V1Beta3, V1Beta4,
};

#[derive(Clone, Copy)]
pub enum Shape {
    Text,
    /// This is text that reaches a container's command line, where `$(NAME)` is expanded.
    Argument,
    Bool,
    Integer,
    Duration,
    Any,
    List(&'static Shape),
    Dictionary(&'static Shape),
    Object(&'static [Field]),
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub first: ApiVersion,
    pub last: ApiVersion,
}

const fn key(name: &'static str, shape: Shape) -> Field {
    Field {
        name,
        shape,
        first: V1Alpha1,
        last: V1,
    }
}

impl Field {
    const fn since(self, first: ApiVersion) -> Self {
        Self { first, ..self }
    }

    const fn until(self, last: ApiVersion) -> Self {
        Self { last, ..self }
    }

    pub fn is_in(&self, api: ApiVersion) -> bool {
        (self.first..=self.last).contains(&api)
    }
}

const TEXTS: Shape = List(&Text);
const ARGUMENT_MAP: Shape = Dictionary(&Shape::Argument);
const ARGUMENT_LIST: Shape = List(&Object(&[
    key("name", Text),
    key("value", Shape::Argument),
    key("mergeMethod", Text).since(V1),
]));
const OLD_ARGUMENTS: Field = key("extraArgs", ARGUMENT_MAP).until(V1Beta3);
const ARGUMENTS: Field = key("extraArgs", ARGUMENT_LIST).since(V1Beta4);
const ENVIRONMENT: Field = key("extraEnvs", List(&Any)).since(V1Beta4);
const VOLUMES: Field = key(
    "extraVolumes",
    List(&Object(&[
        key("name", Text),
        key("hostPath", Text),
        key("mountPath", Text),
        key("readOnly", Bool),
        key("pathType", Text),
    ])),
);
const COMPONENT: Shape = Object(&[OLD_ARGUMENTS, ARGUMENTS, ENVIRONMENT, VOLUMES]);
const API_ENDPOINT: Shape = Object(&[key("advertiseAddress", Text), key("bindPort", Integer)]);
const TIMEOUTS: Field = key(
    "timeouts",
    Object(&[
        key("controlPlaneComponentHealthCheck", Duration),
        key("discovery", Duration),
        key("etcdAPICall", Duration),
        key("kubeletHealthCheck", Duration),
        key("kubernetesAPICall", Duration),
        key("tlsBootstrap", Duration),
        key("upgradeManifests", Duration),
    ]),
)
.since(V1Beta4);
const NODE: Field = key(
    "nodeRegistration",
    Object(&[
        key("name", Text),
        key("criSocket", Text),
        key("taints", List(&Any)),
        key("kubeletExtraArgs", ARGUMENT_MAP).until(V1Beta3),
        key("kubeletExtraArgs", ARGUMENT_LIST).since(V1Beta4),
        key("ignorePreflightErrors", TEXTS).since(V1Beta2),
        key("imagePullPolicy", Text).since(V1Beta3),
        key("imagePullSerial", Bool).since(V1Beta4),
    ]),
);
const SKIP_PHASES: Field = key("skipPhases", TEXTS).since(V1Beta3);
const PATCHES: Field = key("patches", Object(&[key("directory", Text)])).since(V1Beta3);
const DRY_RUN: Field = key("dryRun", Bool).since(V1Beta4);

pub const EXTERNAL: &[Field] = &[
    key("endpoints", TEXTS),
    key("httpEndpoints", TEXTS).since(V1Beta4),
    key("caFile", Text),
    key("certFile", Text),
    key("keyFile", Text),
];

const LOCAL: &[Field] = &[
    key("dataDir", Text),
    key("image", Text).until(V1Alpha3),
    key("imageRepository", Text),
    key("imageTag", Text),
    key("serverCertSANs", TEXTS),
    key("peerCertSANs", TEXTS),
    OLD_ARGUMENTS,
    ARGUMENTS,
    ENVIRONMENT,
];

const ETCD: &[Field] = &[
    key("local", Object(LOCAL)),
    key("external", Object(EXTERNAL)),
];

const FLAT_ETCD: &[Field] = &[
    key("endpoints", TEXTS),
    key("caFile", Text),
    key("certFile", Text),
    key("keyFile", Text),
    key("dataDir", Text),
    key("image", Text),
    key("selfHosted", Any),
    key("serverCertSANs", TEXTS),
    key("peerCertSANs", TEXTS),
    OLD_ARGUMENTS,
];

/// This also covers the MasterConfiguration of the first two alpha versions, of which only the keys
/// that we read are listed.
pub const CLUSTER: &[Field] = &[
    key("apiVersion", Text),
    key("kind", Text),
    key("etcd", Object(FLAT_ETCD)).until(V1Alpha1),
    key("etcd", Object(ETCD)).since(V1Alpha2),
    key(
        "networking",
        Object(&[
            key("serviceSubnet", Text),
            key("podSubnet", Text),
            key("dnsDomain", Text),
        ]),
    ),
    key("kubernetesVersion", Text),
    key("controlPlaneEndpoint", Text),
    key(
        "api",
        Object(&[
            key("advertiseAddress", Text),
            key("controlPlaneEndpoint", Text),
        ]),
    )
    .until(V1Alpha2),
    key("nodeName", Text).until(V1Alpha2),
    NODE.until(V1Alpha2),
    key("apiServerCertSANs", TEXTS).until(V1Alpha3),
    key("apiServerExtraArgs", ARGUMENT_MAP).until(V1Alpha3),
    key(
        "apiServer",
        Object(&[
            OLD_ARGUMENTS,
            ARGUMENTS,
            ENVIRONMENT,
            VOLUMES,
            key("certSANs", TEXTS),
            key("timeoutForControlPlane", Duration).until(V1Beta3),
        ]),
    )
    .since(V1Beta1),
    key("controllerManager", COMPONENT),
    key("scheduler", COMPONENT),
    key(
        "dns",
        Object(&[
            key("type", Text).until(V1Beta2),
            key("imageRepository", Text),
            key("imageTag", Text),
            key("disabled", Bool).since(V1Beta4),
        ]),
    ),
    key("proxy", Object(&[key("disabled", Bool)])).since(V1Beta4),
    key("certificatesDir", Text),
    key("imageRepository", Text),
    key("useHyperKubeImage", Bool).until(V1Beta2),
    key("featureGates", Dictionary(&Bool)),
    key("clusterName", Text),
    key("encryptionAlgorithm", Text).since(V1Beta4),
    key("certificateValidityPeriod", Duration).since(V1Beta4),
    key("caCertificateValidityPeriod", Duration).since(V1Beta4),
];

pub const INIT: &[Field] = &[
    key("apiVersion", Text),
    key("kind", Text),
    key(
        "bootstrapTokens",
        List(&Object(&[
            key("token", Text),
            key("description", Text),
            key("ttl", Duration),
            key("expires", Text),
            key("usages", TEXTS),
            key("groups", TEXTS),
        ])),
    ),
    key("apiEndpoint", API_ENDPOINT).until(V1Alpha3),
    key("localAPIEndpoint", API_ENDPOINT).since(V1Beta1),
    key("certificateKey", Text).since(V1Beta2),
    NODE,
    SKIP_PHASES,
    PATCHES,
    DRY_RUN,
    TIMEOUTS,
];

const TOKEN_DISCOVERY: &[Field] = &[
    key("token", Text),
    key("apiServerEndpoint", Text),
    key("caCertHashes", TEXTS),
    key("unsafeSkipCAVerification", Bool),
];

pub const JOIN: &[Field] = &[
    key("apiVersion", Text),
    key("kind", Text),
    key("caCertPath", Text),
    key(
        "discovery",
        Object(&[
            key("bootstrapToken", Object(TOKEN_DISCOVERY)),
            key("file", Object(&[key("kubeConfigPath", Text)])),
            key("tlsBootstrapToken", Text),
            key("timeout", Duration).until(V1Beta3),
        ]),
    ),
    key(
        "controlPlane",
        Object(&[
            key("localAPIEndpoint", API_ENDPOINT),
            key("certificateKey", Text).since(V1Beta2),
        ]),
    )
    .since(V1Beta1),
    NODE,
    SKIP_PHASES,
    PATCHES,
    DRY_RUN,
    TIMEOUTS,
];
