# shellcheck shell=bash disable=SC2016
# Makes the guest a cluster of two nodes. They share its kernel, but each has its own CPUs, network, files,
# cgroups, containerd and kubelet. `scenario` sources this.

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

# start_node NAME NUMBER
start_node() {
  local node=$1 own=$state/$1
  mkdir -p "$own/cni" "/sys/fs/cgroup/$node" "$KPROF_TEST_DISK/$node" /guest/node
  install -d -m 777 "$KPROF_TEST_DISK/$node"/spool{,/spool}
  echo "$((3 * $2 - 1))-$((3 * $2 + 1))" >"/sys/fs/cgroup/$node/cpuset.cpus"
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
TOML
  jq -n --arg subnet "10.30.$2.0/24" '{cniVersion: "0.4.0", name: "pods",
    plugins: [{type: "ptp", ipam: {type: "host-local", $subnet, routes: [{dst: "0.0.0.0/0"}]}}]}' \
    >"$own/cni/pods.conflist"
  cat >"$own/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
cgroupRoot: /$node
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
  for image in busybox kprof; do
    ctr --namespace k8s.io images import "$KPROF_TEST_SHARE/$image.tar" >/dev/null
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
  daemon etcd --data-dir "$state/etcd" --unsafe-no-fsync
  daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --watch-cache=false \
    --secure-port 443 --service-cluster-ip-range 10.96.0.0/24 --cert-dir "$state" \
    --token-auth-file "$state/tokens.csv" --authorization-mode RBAC \
    --kubelet-client-certificate "$state/client.crt" --kubelet-client-key "$state/accounts.key" \
    --kubelet-preferred-address-types InternalIP --service-account-issuer https://test \
    --service-account-key-file "$state/accounts.key" --service-account-signing-key-file "$state/accounts.key"
  # The kubelet wants every controller in its root.
  sed 's/[a-z]\+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
  start_node node-a 1
  start_node node-b 2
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
