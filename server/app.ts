import Fastify, { LogController, type FastifyBaseLogger, type FastifyInstance } from 'fastify';
import { registerAuthentication, type AccessTokens } from './authentication';
import { HttpError, sendError } from './http-errors';
import type { PipelineMetrics } from './metrics';

const REQUEST_TIMEOUT_MS = 60_000;

export interface AppOptions {
  accessTokens: AccessTokens;
  log: FastifyBaseLogger;
  metrics: PipelineMetrics;
  isDemo: boolean;
  /** Rejects while a dependency of this collector, Kafka or the store, is unavailable. */
  checkReady(): Promise<unknown>;
}

/** Creates the Fastify app with what every role needs: error handling, authentication, health checks and metrics. */
export function createApp({ accessTokens, log, metrics, isDemo, checkReady }: AppOptions): FastifyInstance {
  const app = Fastify({
    loggerInstance: log,
    logController: new LogController({ disableRequestLogging: true }),
    requestTimeout: REQUEST_TIMEOUT_MS,
  });
  app.setErrorHandler(sendError);
  app.setNotFoundHandler((request, reply) =>
    sendError(new HttpError(404, 'no route matches this path'), request, reply),
  );
  registerAuthentication(app, accessTokens);

  app.get('/healthz', async () => ({ name: 'advisorscope', demo: isDemo }));
  app.get('/readyz', async (request, reply) => {
    try {
      await checkReady();
      return { ready: true };
    } catch (error) {
      // This route needs no token, so the cause is logged and not sent.
      request.log.warn({ cause: (error as Error).message }, 'not ready');
      return reply.code(503).send({ ready: false });
    }
  });
  app.get('/metrics', async (_request, reply) =>
    reply.type(metrics.registry.contentType).send(await metrics.registry.metrics()),
  );
  return app;
}
