#!/usr/bin/env node
// CommonJS, because loading an ES module starts the thread pool, after which its size is fixed.
import v8 = require('node:v8');

// A stalled disk can hold four threads, and gzip and DNS must still find one.
process.env.UV_THREADPOOL_SIZE ??= '8';
// V8 sizes its heap for the whole machine, of which the hub should take little.
v8.setFlagsFromString('--optimize-for-size');

// The build makes these of main.js and what it imports. The hub's has no other command's work in it.
require(process.argv[2] === 'serve' ? './hub.cjs' : './bundle.cjs');
