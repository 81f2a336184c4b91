// Times a compiled model and onnxruntime-web on the job in the folder argv[2], and prints microseconds for a call.
// The peer runs its WebAssembly build with SIMD, on one thread, and hands its state from call to call.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [folder, modules, seconds, rounds] = process.argv.slice(2);
const ort = createRequire(`${modules}/`)("onnxruntime-web");
ort.env.wasm.numThreads = 1;
const job = JSON.parse(readFileSync(`${folder}/job.json`));
const x = Float32Array.from(job.x);
const y = new Float32Array(job.wanted.length);

const model = await (await import(pathToFileURL(`${folder}/net.mjs`))).load();
const session = await ort.InferenceSession.create(readFileSync(`${folder}/net.onnx`));
const feeds = { [session.inputNames[0]]: new ort.Tensor(x, job.shape) };
for (const [name, shape] of Object.entries(job.states)) {
  feeds[name] = new ort.Tensor(new Float32Array(shape.reduce((a, b) => a * b)), shape);
}

function ours() {
  model.run(x, y, job.count);
  return y;
}

async function peer() {
  const results = await session.run(feeds);
  for (const name in job.states) feeds[name] = results[`next_${name}`];
  return results[session.outputNames[0]].data;
}

for (const found of [ours(), await peer()]) {
  if (!job.wanted.every((value, n) => Math.abs(found[n] - value) < 1e-4)) throw new Error("the results differ");
}

const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];

async function microseconds(work, seconds) {
  const times = [];
  for (const end = performance.now() + 1e3 * seconds; performance.now() < end; ) {
    const start = performance.now();
    for (let n = 0; n < 20; n++) work === peer ? await work() : work();
    times.push(((performance.now() - start) * 1e3) / 20);
  }
  return median(times);
}

const times = [[], []];
for (const work of [peer, ours]) await microseconds(work, 2); // until V8 has optimized both
for (let round = 0; round < rounds; round++) {
  for (const [n, work] of [peer, ours].entries()) times[n].push(await microseconds(work, seconds / rounds));
}
console.log(JSON.stringify(times.map(median)));
