import { readFileSync } from 'node:fs';
import type { FastifyInstance } from 'fastify';

const STATIC_FILES = [
  { route: '/', fileName: 'index.html', contentType: 'text/html' },
  { route: '/d/:uid', fileName: 'index.html', contentType: 'text/html' },
  { route: '/runbooks', fileName: 'runbooks.html', contentType: 'text/html' },
  { route: '/assets/app.js', fileName: 'app.js', contentType: 'text/javascript' },
  { route: '/assets/app.css', fileName: 'app.css', contentType: 'text/css' },
  { route: '/assets/icon.svg', fileName: 'icon.svg', contentType: 'image/svg+xml' },
];

const STATIC_FILE_HEADERS = {
  'content-security-policy': "default-src 'self'; base-uri 'none'; form-action 'none'",
  'x-content-type-options': 'nosniff',
  'cache-control': 'no-cache',
};

/** Serves the pages, script, style sheet and icon of the viewer, the built-in dashboard UI. */
export function registerViewerAssetRoutes(app: FastifyInstance): void {
  for (const { route, fileName, contentType } of STATIC_FILES) {
    // At run time this module is part of the bundle in dist/, so the files are read from dist/viewer/.
    const body = readFileSync(new URL(`viewer/${fileName}`, import.meta.url));
    app.get(route, (_request, reply) =>
      reply.headers(STATIC_FILE_HEADERS).type(`${contentType}; charset=utf-8`).send(body),
    );
  }
}
