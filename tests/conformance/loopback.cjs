// Preloaded with `node --require`. Binds every server to loopback; by default they listen on all interfaces.
const { Server } = require("node:net");
const dns = require("node:dns");

// listen() resolves a host asynchronously, but the suite reads the port immediately, so resolve it synchronously.
const originalLookup = dns.lookup;
dns.lookup = (host, options, callback) => {
  if (host !== "127.0.0.1" || !callback) return originalLookup(host, options, callback);
  options.all ? callback(null, [{ address: host, family: 4 }]) : callback(null, host, 4);
};

const originalListen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return originalListen.call(this, port, "127.0.0.1", ...rest.filter((argument) => typeof argument === "function"));
};
