[etcd]
a ansible_host=192.0.2.11
b ansible_host=192.0.2.12
c ansible_host=192.0.2.13

[control_planes]
192.0.2.15
