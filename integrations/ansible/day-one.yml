# Makes an etcd cluster, and prepares the first control-plane node for kubeadm init.
#
#   ansible-playbook -i inventory day-one.yml
#
# kubeadm-etcd runs on this machine, and reaches the hosts with your own ssh config. etcd must be installed on them.
- name: Set up etcd and the first node's certificates
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    cluster_dir: etcd-cluster
    first_node: "{{ groups.control_planes | first }}"
    addresses: "{{ groups.etcd | map('extract', hostvars, 'ansible_host') }}"
    members: "{{ groups.etcd | zip(addresses) | map('join', '=') | join(',') }}"
  tasks:
    - name: Bootstrap etcd
      ansible.builtin.command:
        argv: [kubeadm-etcd, members, bootstrap, --dir, "{{ cluster_dir }}", --member, "{{ members }}",
               --ssh, --control-plane, "{{ first_node }}", -o, json]
      register: result
      changed_when: (result.stdout | from_json).changed

    - name: Set etcd's quota
      ansible.builtin.command:
        argv: [kubeadm-etcd, members, restart, --dir, "{{ cluster_dir }}", --set, quota-backend-bytes=8589934592,
               --ssh, --yes, -o, json]
      register: result
      changed_when: (result.stdout | from_json).changed

    - name: Check etcd from the node, and make its certificates
      ansible.builtin.command:
        argv: [kubeadm-etcd, prepare, --ssh, "{{ first_node }}", --config, /etc/kubernetes/kubeadm.yaml, -o, json]
      register: result
      changed_when: (result.stdout | from_json).changed
