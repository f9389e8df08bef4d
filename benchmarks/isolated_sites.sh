#!/usr/bin/env bash
# Runs docker/manifest.yaml over gRPC with each party in network and mount namespaces of its own,
# where only its own keys and data exist, and compares the weights with an in-process run's.
# It needs Linux, iproute2 and util-linux, and no privileges.
set -euo pipefail
if [[ ${1:-} != inside ]]; then
  exec unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc "$0" inside
fi
export PATH=$PATH:/usr/sbin OMP_NUM_THREADS=1 no_proxy='*' no_grpc_proxy=10.7.0.1
manifest=$(realpath "$(dirname "$0")/../docker/manifest.yaml")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work"/{all,own,run}
cd "$work"
fedrobust certificates all/keys --sites 3 --host 10.7.0.1 >/dev/null
fedrobust split "$manifest" all/data >/dev/null

mount -t tmpfs none /run
ip link add hub type bridge
ip link set hub up

# party NAME ADDRESS 'FILES' COMMAND...
party() {
  local name=$1 address=$2 files=$3
  shift 3
  ip netns add "$name"
  ip link add "$name" type veth peer name wire netns "$name"
  ip link set "$name" master hub up
  ip -n "$name" address add "$address/24" dev wire
  ip -n "$name" link set wire up
  # shellcheck disable=SC2016
  ip netns exec "$name" unshare --mount sh -ec '
    mount -t tmpfs none own; cp -r "all/keys/$0" own/keys; (cd all/data; cp $1 ../../own)
    mount -t tmpfs none all; [ "$0" = server ] || mount -t tmpfs none run
    echo "$0 in $(readlink /proc/self/ns/net) sees:" $(find . -name "*.npz" -o -name private.key)
    shift; exec setpriv --bounding-set=-all --inh-caps=-all "$@"' "$name" "$files" "$@" &
  parties+=($!)
}

party server 10.7.0.1 'public.npz test.npz' fedrobust serve "$manifest" --listen 10.7.0.1:9400 \
  --keys own/keys --public own/public.npz --test own/test.npz --out run
for site in 0 1 2; do
  party "site-$site" "10.7.0.1$site" "site-$site.npz" \
    fedrobust join 10.7.0.1:9400 --keys own/keys --data "own/site-$site.npz" --patience 120
done
for each in "${parties[@]}"; do wait "$each"; done

python - "$manifest" <<'END'
import sys
import fedrobust

deployed, local = fedrobust.Result("run"), fedrobust.run(sys.argv[1], "local")
difference = (deployed.network()[1] - local.network()[1]).abs().max().item()
print(f"largest difference from the in-process weights: {difference:.1e}")
sys.exit(difference > 1e-4 or bool(deployed.events))
END
