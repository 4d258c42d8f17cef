// Runs Perfetto's trace processor, in its WebAssembly build for the web UI, as a filter.
//
//   node trace_processor.js UI_DIRECTORY <requests >replies
//
// Both streams are the processor's own TraceProcessorRpcStream.
"use strict";
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const read = (name) => fs.readFileSync(path.join(process.argv[2], name));

// The bundle expects to be a web worker, and fetches the module that lies beside it.
class XMLHttpRequest {
  open(_method, name) {
    this.response = read(path.basename(name));
  }
  send() {}
}
const worker = {
  WorkerGlobalScope: class {},
  location: { href: "" },
  console: new console.Console(process.stderr),
  XMLHttpRequest,
  TextDecoder,
  Uint8Array,
  crypto,
  performance,
  setTimeout,
};
worker.self = worker;
vm.runInNewContext(read("engine_bundle.js").toString(), worker);

const port = { postMessage: (reply) => process.stdout.write(reply) };
worker.onmessage({ data: port });
process.stdin.on("data", (request) => port.onmessage({ data: request }));
