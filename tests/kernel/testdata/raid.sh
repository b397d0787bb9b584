# What the md scripts share. Their servers run in the guest, to be killed.
modprobe -a raid0 raid1 raid456
servers=() clients=() legs=()

# new_leg N starts a server of 16 MiB and attaches it as ${legs[N]}.
new_leg() {
	start serve --listen 127.0.0.1:0 --size 16M
	servers[$1]=$pid
	start attach "$where" --device --on-error retry --io-timeout 10s
	clients[$1]=$pid legs[$1]=$where
}

# new_array LEVEL COUNT makes /dev/md0. New regions are all zeroes, so mirrors
# and parity agree from the start.
new_array() {
	for ((n = 0; n < $2; n++)); do new_leg $n; done
	mdadm --create /dev/md0 --run --assume-clean --level="$1" --raid-devices="$2" "${legs[@]}"
}

remove_array() {
	mdadm --stop /dev/md0
	for pid in "${clients[@]}" "${servers[@]}"; do stop "$pid"; done
}

degraded_by() { [[ $(</sys/block/md0/md/degraded) == "$1" ]]; }
has_written() { (($(sectors written "$1") > $2)); }

# survives_a_server LEVEL COUNT kills a server under load and replaces it.
survives_a_server() {
	new_array "$1" "$2"
	local before load
	before=$(sectors written "${legs[0]}")
	checked /dev/md0 12M --rate=,2M &
	load=$!
	within 60 has_written "${legs[0]}" $((before + 2048))
	crash "${servers[0]}"
	(($(sectors written /dev/md0) < (12 << 11))) # the load was not over
	wait $load
	degraded_by 1

	mdadm /dev/md0 --remove "${legs[0]}"
	kill "${clients[0]}"
	wait "${clients[0]}" || true # it may well report the lost server
	released "${legs[0]}"
	new_leg 0
	mdadm /dev/md0 --add "${legs[0]}"
	within 120 degraded_by 0

	# Without an old leg, the data has to come from the rebuilt one.
	mdadm /dev/md0 --fail "${legs[1]}"
	checked /dev/md0 12M --verify_only
	remove_array
}
