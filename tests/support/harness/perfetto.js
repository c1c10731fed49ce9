// node perfetto.js FOLDER SQL... < TRACE loads a trace into the trace processor of Perfetto's web page, which is in
// FOLDER. It prints the text cells that each query gives, as JSON.
const fs = require("fs");
const vm = require("vm");

const [folder, ...queries] = process.argv.slice(2);
const [APPEND, FINALIZE, QUERY] = [1, 2, 3];

const varint = (number) => (number < 128 ? [number] : [(number & 127) | 128, ...varint(number >>> 7)]);
const field = (tag, bytes) => Buffer.concat([Buffer.from([...varint(tag * 8 + 2), ...varint(bytes.length)]), bytes]);

// The length-delimited fields of a protobuf message that have this tag.
function fields(bytes, tag) {
  const found = [];
  let at = 0;
  const number = () => (bytes[at] < 128 ? bytes[at++] : (bytes[at++] & 127) + 128 * number());
  while (at < bytes.length) {
    const [key, size] = [number(), number()];
    if (key % 8 == 2) at += size;
    if (key == tag * 8 + 2) found.push(bytes.subarray(at - size, at));
  }
  return found;
}

// As much of a web worker as the engine uses.
const worker = {console, performance, crypto, TextDecoder, Uint8Array, setTimeout, importScripts() {}};
worker.self = worker;
worker.location = {href: ""};
worker.XMLHttpRequest = class {
  open(method, name) { this.response = fs.readFileSync(`${folder}/${name}`); }
  send() {}
};
vm.runInNewContext(fs.readFileSync(`${folder}/engine_bundle.js`, "utf8"), worker);

let replies;
const port = {postMessage: (bytes) => replies.push(bytes)};
worker.onmessage({data: port});

function call(method, argument, resultTag) {
  replies = [];
  port.onmessage({data: field(1, Buffer.concat([Buffer.from([2 * 8, method]), argument]))});
  const results = fields(Buffer.concat(replies), 1).flatMap((reply) => fields(reply, resultTag));
  for (const error of results.flatMap((result) => fields(result, 2))) throw new Error(error.toString());
  return results;
}

function cells(sql) {
  const batches = call(QUERY, field(103, field(1, Buffer.from(sql))), 203).flatMap((result) => fields(result, 3));
  return batches.flatMap((batch) => fields(batch, 5)).flatMap((text) => text.toString().split("\0").slice(0, -1));
}

setImmediate(() => {
  call(APPEND, field(101, fs.readFileSync(0)), 201);
  call(FINALIZE, Buffer.alloc(0));
  console.log(JSON.stringify(queries.map(cells)));
});
