// Preloaded into the suite's origin, which names no address and so would listen on all of them.
import { Server } from "node:net";

const { listen } = Server.prototype;
Server.prototype.listen = function (port) {
  return listen.call(this, Number(port), "127.0.0.1");
};
