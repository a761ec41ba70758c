# shellcheck shell=bash
# Makes the guest a one-node cluster. `scenario` sources this.

state=/run/cluster
logs=$KPROF_TEST_SHARE/logs
export KUBECONFIG=$state/kubeconfig
# Collecting garbage and waking their own threads is most of what Go programs do under emulation.
export GOGC=400 GOMAXPROCS=1

daemon() { "$@" >"$logs/$1.log" 2>&1 & }

prepare_node() {
  mkdir -p "$state/cni" /var/lib/{containerd,kubelet,kprof}
  # The root is an overlay, which cannot hold more overlays.
  mount -t tmpfs none /var/lib/containerd
  mount -t tmpfs none /var/lib/kubelet
  mount --make-rshared /
  # With no kube-proxy, the node itself answers at the address of the `kubernetes` service.
  modprobe dummy
  ip link add node0 type dummy
  ip address add 10.20.0.1/24 dev node0
  ip address add 10.96.0.1/32 dev node0
  ip link set node0 up
  ip route add default dev node0

  openssl ecparam -name prime256v1 -genkey -noout -out "$state/accounts.key"
  local admin
  admin=$(openssl rand -hex 16)
  echo "$admin,admin,admin,system:masters" >"$state/tokens.csv"
  cat >"$KUBECONFIG" <<YAML
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://10.96.0.1", certificate-authority: apiserver.crt}}]
users: [{name: admin, user: {token: "$admin"}}]
YAML
  cat >"$state/containerd.toml" <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/busybox:stable"
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$state/cni" }
TOML
  jq -n '{cniVersion: "0.4.0", name: "pods",
    plugins: [{type: "ptp", ipam: {type: "host-local", subnet: "10.30.0.0/24", routes: [{dst: "0.0.0.0/0"}]}}]}' \
    >"$state/cni/pods.conflist"
  cat >"$state/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
resolvConf: ""
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
authentication: {x509: {clientCAFile: $state/client.crt}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
YAML
  # The API server shows the kubelet this certificate, for `kubectl exec`.
  openssl req -x509 -key "$state/accounts.key" -subj /CN=apiserver -out "$state/client.crt"
}

start_cluster() {
  prepare_node
  daemon containerd --config "$state/containerd.toml"
  daemon etcd --data-dir "$state/etcd" --unsafe-no-fsync
  daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --watch-cache=false \
    --secure-port 443 --service-cluster-ip-range 10.96.0.0/24 --cert-dir "$state" \
    --token-auth-file "$state/tokens.csv" --authorization-mode RBAC \
    --kubelet-client-certificate "$state/client.crt" --kubelet-client-key "$state/accounts.key" \
    --kubelet-preferred-address-types InternalIP --service-account-issuer https://test \
    --service-account-key-file "$state/accounts.key" --service-account-signing-key-file "$state/accounts.key"
  await "containerd" ctr version
  for image in busybox kprof; do
    ctr --namespace k8s.io images import "$KPROF_TEST_SHARE/$image.tar" >/dev/null
  done
  await "the API server" api readyz
  local component=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
  daemon kube-controller-manager "${component[@]}" --root-ca-file "$state/apiserver.crt" \
    --controllers daemonset,deployment,replicaset,serviceaccount,garbagecollector,root-ca-cert-publisher,nodelifecycle
  daemon kube-scheduler "${component[@]}"
  daemon kubelet --kubeconfig "$KUBECONFIG" --config "$state/kubelet.yaml" --node-ip 10.20.0.1
}

# A GET from the API server. Under emulation, kubectl takes seconds to start.
api() {
  curl --silent --fail --noproxy '*' --cacert "$state/apiserver.crt" \
    --header "Authorization: Bearer $(cut -d , -f 1 "$state/tokens.csv")" "https://10.96.0.1/$1"
}
