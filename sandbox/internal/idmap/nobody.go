package idmap

// Nobody is the host's user and group for the sandboxes of a server that runs as root.
const Nobody = 65534
