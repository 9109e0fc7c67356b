# Renews the certificates that expire soon, first etcd's and then the control planes'. It is safe to run every day.
#
#   ansible-playbook -i inventory renewal.yml
- name: Renew certificates
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    cluster_dir: etcd-cluster
    notice: 30d
  tasks:
    - name: Renew etcd's certificates
      ansible.builtin.command:
        argv: [kubeadm-etcd, members, renew, --dir, "{{ cluster_dir }}", --if-expires-within, "{{ notice }}",
               --ssh, --yes, -o, json]
      register: result
      changed_when: (result.stdout | from_json).changed

    - name: Renew the control planes' certificates
      ansible.builtin.command:
        argv: [kubeadm-etcd, renew, --restart, --dir, "{{ cluster_dir }}", --if-expires-within, "{{ notice }}",
               --ssh, -o, json]
      register: result
      changed_when: (result.stdout | from_json).changed
