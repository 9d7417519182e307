import type { FastifyInstance } from 'fastify';
import type { Store } from '../../collector/store/store';
import { API_QUERIES } from '../api-queries';

/** Serves each of `API_QUERIES` at `/api/NAME`. `getStore` throws while the store is not open. */
export function registerQueryRoutes(app: FastifyInstance, getStore: () => Store): void {
  for (const [name, runQuery] of Object.entries(API_QUERIES)) {
    app.get(`/api/${name}`, async (request) => runQuery(getStore(), request.query));
  }
}
