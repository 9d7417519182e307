import { createHash, timingSafeEqual } from 'node:crypto';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { isLoopback } from '../common/network';
import { HttpError } from './http-errors';

export interface AccessTokens {
  /** Required by the write routes (`/v1/*`), and by the read routes too unless `readToken` is set. */
  token?: string;
  /** If set, the read routes require this token and do not accept `token`. */
  readToken?: string;
  /** Accepted by every route. If this or `readToken` is set, only this token may send corrections. */
  adminToken?: string;
}

const PUBLIC_ROUTES = new Set(['/healthz', '/readyz']);

/** Requires a token on every route except the health checks. If none is configured, requires a loopback Host header. */
export function registerAuthentication(app: FastifyInstance, accessTokens: AccessTokens): void {
  app.addHook('onRequest', async (request, reply) => {
    const route = request.routeOptions.url ?? '';
    if (PUBLIC_ROUTES.has(route)) return;
    const isWriteRoute = route.startsWith('/v1/');
    const expectedToken = isWriteRoute ? accessTokens.token : (accessTokens.readToken ?? accessTokens.token);

    if (expectedToken === undefined) {
      // Prevents DNS rebinding, in which a web page resolves its own host name to 127.0.0.1.
      if (isLoopback(request.hostname)) return;
      throw new HttpError(403, 'the Host header must be localhost or a loopback address, unless a token is set');
    }
    if (hasToken(request, expectedToken) || hasToken(request, accessTokens.adminToken)) return;

    const tokenName = isWriteRoute || !accessTokens.readToken ? 'token (--token)' : 'read token (--read-token)';
    reply.header(
      'www-authenticate',
      `Basic realm="advisorscope: any user name, with the ${tokenName} as the password"`,
    );
    const hint = isWriteRoute
      ? 'Set ADVISORSCOPE_TOKEN, or send "Authorization: Bearer TOKEN"'
      : 'In a browser, reload and enter the token as the password, with any user name. On the command line, pass --token';
    throw new HttpError(401, `This endpoint requires the collector's ${tokenName}. ${hint}.`);
  });
}

/** Whether an authenticated write request may contain corrections, which override what other senders have stored. */
export function isCorrectionAllowed(request: FastifyRequest, { readToken, adminToken }: AccessTokens): boolean {
  const hasSeparateTokens = readToken !== undefined || adminToken !== undefined;
  return !hasSeparateTokens || hasToken(request, adminToken);
}

function hasToken(request: FastifyRequest, token: string | undefined): boolean {
  return token ? isSameToken(parseAuthorizationHeader(request.headers.authorization), token) : false;
}

/** Returns the Bearer token, or else the password of Basic credentials, for which a browser prompts by itself. */
function parseAuthorizationHeader(header = ''): string {
  const [, scheme = '', credentials = ''] = /^(\w+) +(.*)$/.exec(header) ?? [];
  if (scheme.toLowerCase() === 'bearer') return credentials;
  const userAndPassword = Buffer.from(credentials, 'base64').toString();
  return userAndPassword.replace(/^[^:]*:/, '');
}

/** Compares in constant time. The tokens are hashed first because `timingSafeEqual` needs inputs of equal length. */
function isSameToken(actualToken: string, expectedToken: string): boolean {
  return timingSafeEqual(hashToken(actualToken), hashToken(expectedToken));
}

function hashToken(token: string): Buffer {
  return createHash('sha256').update(token).digest();
}
