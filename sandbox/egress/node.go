package egress

// NodePreload makes fetch use the proxy on a Node that ignores
// NODE_USE_ENV_PROXY. It loads nothing until fetch is first called.
const NodePreload = `'use strict';
(() => {
  const original = globalThis.fetch;
  const proxy = process.env.HTTPS_PROXY;
  if (!original || !proxy) return;
  const load = (name) => (process.getBuiltinModule || require)(name);

  function isDirect(host, port) {
    return (process.env.NO_PROXY || '').toLowerCase().split(/[\s,]+/).some((entry) => {
      const name = entry.replace(/^\*?\./, '');
      return entry === '*' || name === host || name === host + ':' + port || (name && host.endsWith('.' + name));
    });
  }

  function tunnel(authority, done) {
    const { hostname, port } = new URL(proxy);
    const options = { hostname, port, method: 'CONNECT', path: authority, headers: { host: authority }, agent: false };
    load('http').request(options).once('error', done).once('connect', (response, socket) => {
      if (response.statusCode === 200) return done(null, socket);
      socket.destroy();
      done(new Error(response.statusMessage));
    }).end();
  }

  function ready(socket, event, done) {
    let pending = true;
    const settle = (error) => {
      if (pending) error ? done(error) : done(null, socket);
      pending = false;
    };
    socket.setNoDelay(true).on('error', settle).once(event, () => settle());
  }

  function connect({ hostname, protocol, port }, done) {
    const net = load('net');
    const secure = protocol === 'https:';
    const host = hostname.replace(/^\[|\]$/g, '');
    port = Number(port) || (secure ? 443 : 80);
    const connected = (error, socket) => {
      if (error || !secure) return done(error, socket);
      const servername = net.isIP(host) ? undefined : host;
      ready(load('tls').connect({ socket, host, servername, ALPNProtocols: ['http/1.1'] }), 'secureConnect', done);
    };
    if (isDirect(host, port)) ready(net.connect({ host, port }), 'connect', connected);
    else tunnel((net.isIPv6(host) ? '[' + host + ']' : host) + ':' + port, connected);
  }

  let installed = false;
  globalThis.fetch = function fetch(...args) {
    if (!installed) {
      installed = true;
      new Headers(); // loads Node's undici, which sets the default dispatcher
      const slot = Symbol.for('undici.globalDispatcher.1');
      const Agent = globalThis[slot]?.constructor;
      // Any other dispatcher is a proxy or a mock that the program chose.
      if (/^_?Agent$/.test(Agent?.name)) globalThis[slot] = new Agent({ connect });
    }
    return original(...args);
  };
})();
`
