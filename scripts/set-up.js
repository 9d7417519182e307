// Installs the dependencies and builds, so that `npm start` and `npm test` work in a fresh clone.
import { join } from 'node:path';
import { installIfStale } from './install.js';

installIfStale(join(import.meta.dirname, '..'), '--ignore-scripts');
await import('./build.js');
