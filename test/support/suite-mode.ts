/** True under `npm run test:full`, where randomized tests use more seeds and iterations than under `npm test`. */
export const IS_FULL_SUITE = process.env.MODE === 'full';
