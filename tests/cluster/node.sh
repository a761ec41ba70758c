# shellcheck shell=bash disable=SC2016
# Makes the guest a cluster of two nodes. They share its kernel, but each has its own CPUs, network, files,
# cgroups, containerd and kubelet. `alpha` has the cgroupfs driver, and `beta` systemd's.

state=/run/cluster
logs=$KPROF_TEST_SHARE/logs
export KUBECONFIG=$state/kubeconfig
# Collecting garbage and waking their own threads is most of what Go programs do under emulation.
export GOGC=400 GOMAXPROCS=1

daemon() { "$@" >"$logs/$1${node:+-$node}.log" 2>&1 & }

prepare_control_plane() {
  mkdir -p "$state"
  # With no kube-proxy, the guest itself answers at the address of the `kubernetes` service.
  modprobe dummy
  ip link add control type dummy
  ip address add 10.96.0.1/32 dev control
  ip link set control up
  ip route add default dev control
  sysctl --quiet net.ipv4.ip_forward=1

  openssl ecparam -name prime256v1 -genkey -noout -out "$state/accounts.key"
  admin=$(openssl rand -hex 16)
  printf '%s\n' "$admin,admin,admin,system:masters" "a$admin,on-call,on-call" "b$admin,stranger,stranger" >"$state/tokens.csv"
  cat >"$KUBECONFIG" <<YAML
apiVersion: v1
kind: Config
current-context: test
contexts:
  - {name: test, context: {cluster: test, user: admin}}
  - {name: on-call, context: {cluster: test, user: on-call}}
  - {name: stranger, context: {cluster: test, user: stranger}}
clusters: [{name: test, cluster: {server: "https://10.96.0.1", certificate-authority: apiserver.crt}}]
users:
  - {name: admin, user: {token: "$admin"}}
  - {name: on-call, user: {token: "a$admin"}}
  - {name: stranger, user: {token: "b$admin"}}
YAML
  # The API server shows the kubelet this certificate, for `kubectl exec` and port-forwards.
  openssl req -x509 -key "$state/accounts.key" -subj /CN=apiserver -out "$state/client.crt"
}

# With a thread for each of many CPUs, QEMU may go on running a breakpoint that the kernel has patched
# away. A tracepoint that has two probes already is not patched when the agents' hooks come and go.
hold_tracepoints() {
  local instance event
  echo 0 >/sys/kernel/tracing/options/record-cmd
  for instance in /sys/kernel/tracing/instances/{first,second}; do
    mkdir "$instance"
    echo 0 >"$instance/tracing_on"
    for event in sched_{switch,waking,wakeup,wakeup_new,migrate_task} softirq_{entry,exit,raise} \
      call_function_single_{entry,exit} csd_{function_entry,function_exit,queue_cpu} contention_{begin,end} \
      workqueue_{execute_start,execute_end,queue_work} sk_data_ready sock_{send,recv}_length \
      net_dev_{queue,start_xmit} netif_receive_skb kmem_cache_alloc mm_filemap_add_to_page_cache sys_{enter,exit}; do
      echo "$event" >>"$instance/set_event"
    done
  done
}

# make_root NODE DRIVER CPUS. The kubelet wants every controller there.
make_root() {
  if [[ $2 == systemd ]]; then
    printf '[Slice]\nAllowedCPUs=%s\n' "$3" >"/run/systemd/system/$1.slice"
    systemd-run --quiet --slice "$1" --property Delegate=yes --property DefaultDependencies=no sleep inf
  else
    mkdir "/sys/fs/cgroup/$1.slice"
    echo "$3" >"/sys/fs/cgroup/$1.slice/cpuset.cpus"
  fi
}

# start_node NAME NUMBER DRIVER
start_node() {
  local node=$1 own=$state/$1 root=/$1.slice is_systemd=false
  # Under systemd the kubelet adds the ending itself.
  [[ $3 != systemd ]] || root=/$node is_systemd=true
  make_root "$node" "$3" "$((3 * $2 - 1))-$((3 * $2 + 1))"
  mkdir -p "$own/cni" "$KPROF_TEST_DISK/$node" /guest/node
  install -d -m 777 "$KPROF_TEST_DISK/$node"/spool{,/spool}
  ip netns add "$node"
  ip link add "$node" type veth peer name eth0 netns "$node"
  ip address add "10.20.$2.1/24" dev "$node"
  ip link set "$node" up
  ip -netns "$node" -batch - <<IP
link set lo up
address add 10.20.$2.2/24 dev eth0
link set eth0 up
route add default via 10.20.$2.1
IP
  ip route add "10.30.$2.0/24" via "10.20.$2.2"
  cat >"$own/containerd.toml" <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/busybox:stable"
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$own/cni" }
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = $is_systemd } }
TOML
  jq -n --arg subnet "10.30.$2.0/24" '{cniVersion: "0.4.0", name: "pods",
    plugins: [{type: "ptp", ipam: {type: "host-local", $subnet, routes: [{dst: "0.0.0.0/0"}]}}]}' \
    >"$own/cni/pods.conflist"
  cat >"$own/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: $3
cgroupRoot: $root
resolvConf: ""
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
authentication: {x509: {clientCAFile: $state/client.crt}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
YAML
  export -f run_node daemon await
  export state logs
  nsenter "--net=/run/netns/$node" unshare --mount bash -ec 'run_node "$@"' - "$node" "10.20.$2.2" &
}

run_node() {
  local node=$1 directory
  # The root is an overlay, which cannot hold more overlays.
  for directory in /var/lib/{containerd,kubelet,kprof,cni} /var/log /run/{containerd,netns}; do
    mkdir -p "$directory" && mount -t tmpfs -o mode=755 none "$directory"
  done
  mkdir -p "$logs/$node" /var/log/pods
  mount --bind "$KPROF_TEST_DISK/$node" /guest/node
  mount --make-rshared /
  daemon containerd --config "$state/$node/containerd.toml"
  await "containerd on $node" ctr version
  for image in "$KPROF_TEST_SHARE"/*.tar; do
    ctr --namespace k8s.io images import "$image" >/dev/null
  done
  echo $$ >"$state/$node/pid"
  await "a certificate for $node" test -s "$state/apiserver.crt"
  daemon kubelet --kubeconfig "$KUBECONFIG" --config "$state/$node/kubelet.yaml" --node-ip "$2" --hostname-override "$node"
  wait
}

start_cluster() {
  # All but the pods keeps to the first two CPUs.
  taskset --cpu-list --pid 0-1 $$ >/dev/null
  prepare_control_plane
  hold_tracepoints
  daemon etcd --data-dir "$state/etcd" --unsafe-no-fsync
  daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --watch-cache=false \
    --secure-port 443 --service-cluster-ip-range 10.96.0.0/24 --cert-dir "$state" \
    --token-auth-file "$state/tokens.csv" --authorization-mode RBAC \
    --kubelet-client-certificate "$state/client.crt" --kubelet-client-key "$state/accounts.key" \
    --kubelet-preferred-address-types InternalIP --service-account-issuer https://test \
    --service-account-key-file "$state/accounts.key" --service-account-signing-key-file "$state/accounts.key"
  start_node beta 2 systemd
  # Those that systemd does not know.
  sed 's/[a-z]\+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
  start_node alpha 1 cgroupfs
  await "the API server" api readyz
  local component=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
  daemon kube-controller-manager "${component[@]}" --root-ca-file "$state/apiserver.crt" \
    --controllers daemonset,deployment,replicaset,serviceaccount,garbagecollector,root-ca-cert-publisher,nodelifecycle
  daemon kube-scheduler "${component[@]}"
}

# A request to the API server. Under emulation, kubectl takes seconds to start.
api() {
  curl --silent --fail --noproxy '*' --cacert "$state/apiserver.crt" \
    --header "Authorization: Bearer $admin" "https://10.96.0.1/$1" "${@:2}"
}
