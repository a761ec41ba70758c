//! A real agent that takes this host for a node with three pods.

use std::process::Command;

use serde_json::json;

use super::stand_in::ApiServer;
use crate::agent::harness::*;
use crate::support::*;

/// Namespace and Deployment of the victim, the culprit and a bystander.
const PODS: [(&str, &str); 3] = [("shop", "web"), ("batch", "indexer"), ("shop", "calm")];

pub struct Node {
    pub agent: Agent,
    pub api: ApiServer,
    cgroups: [Cgroup; 3],
    pub directory: tempfile::TempDir,
}

impl Node {
    pub fn start(args: &[&str]) -> Node {
        let (api, directory) = (ApiServer::start(), scratch());
        // The kubelet's files exist only in the agent's own mount namespace.
        let mut script = "mount -t tmpfs none /var/log; mount -t tmpfs none /run; mkdir /var/log/containers
            account=/run/secrets/kubernetes.io/serviceaccount; mkdir -p $account; echo t >$account/token
            openssl req -x509 -newkey ed25519 -nodes -keyout /dev/null -subj /CN=x -out $account/ca.crt 2>/dev/null\n".to_owned();
        let mut pods = Vec::new();
        let cgroups = PODS.map(|(namespace, name)| {
            let (uid, id) = (format!("{:032x}", pods.len() + 10), pods.len().to_string().repeat(64));
            let pod = json!({
                "metadata": {
                    "uid": uid, "namespace": namespace, "name": format!("{name}-5d9-abcde"), "creationTimestamp": "2020-01-01T00:00:00Z",
                    "labels": {"pod-template-hash": "5d9"},
                    "ownerReferences": [{"kind": "ReplicaSet", "name": format!("{name}-5d9"), "controller": true}],
                },
                "spec": {"nodeName": "node-a", "containers": [{"resources": {"requests": {"cpu": "100m"}}}]},
                "status": {"phase": "Running"},
            });
            api.put(&format!("/api/v1/namespaces/{namespace}/pods/{name}-5d9-abcde"), pod.clone());
            api.put(&format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}"), json!({"spec": {"template": pod}}));
            pods.push(pod);
            script += &format!("touch /var/log/containers/{name}-5d9-abcde_{namespace}_app-{id}.log\n");
            Cgroup::new(&format!("pod{:032x}/{id}", pods.len() + 9))
        });
        api.put("/api/v1/pods", json!({"metadata": {}, "items": pods}));
        let mut launcher = Command::new("unshare");
        launcher.args(["--mount", "sh", "-ec", &format!("{script}exec \"$0\" \"$@\""), KPROF]);
        launcher
            .env("KPROF_KUBE_API", &api.url)
            .env("KPROF_KUBE_NODE", "node-a")
            .env("NO_PROXY", "127.0.0.1");
        let agent =
            Agent::spawn(agent_command(launcher, directory.path()).args(args), directory.path());
        api.add_agent("node-a", &agent.address);
        Node { agent, api, cgroups, directory }
    }

    pub fn start_bystander(&self) -> Repeater {
        self.cgroups[2].repeat("/".as_ref(), "ls /usr/bin >/dev/null; sleep 0.05")
    }

    pub fn start_fight(&self) -> ([Process; 2], tempfile::TempDir) {
        let spool = scratch();
        let actors = [
            actor(&self.cgroups[0], "uploader", spool.path()),
            actor(&self.cgroups[1], "lister", spool.path()),
        ];
        (actors, spool)
    }

    pub fn fight_until(&self, what: &str, is_told: impl FnMut() -> bool) {
        let _fight = self.start_fight();
        wait_until(what, is_told);
    }

    pub fn plugin(&self, args: &[&str]) -> Command {
        self.api.plugin(self.directory.path(), args)
    }
}
