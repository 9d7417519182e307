/* Determines which server an Anthropic SDK client sends requests to, and which cloud platform hosts it. */
import { parseServerAddress } from '../parse/request';
import type { CallContext } from '../recorder';

type ServerInfo = Pick<CallContext, 'platform' | 'server'>;

/** Each pattern matches the client's class name, or the server's hostname in case a minifier renamed the class. */
const PLATFORM_PATTERNS = [
  { platform: 'aws.bedrock', pattern: /Bedrock|^bedrock-.*\.(amazonaws\.com|api\.aws)$/ },
  { platform: 'gcp.vertex_ai', pattern: /Vertex|aiplatform\..*googleapis\.com$/ },
  { platform: 'azure.ai.foundry', pattern: /Foundry|\.azure\.com$/ },
];

const serverInfoByClient = new WeakMap<object, ServerInfo & { baseURL?: string }>();

/** The result is cached per client until `client.baseURL` changes. */
export function getClientServerInfo(client: { baseURL?: string }): ServerInfo {
  let serverInfo = serverInfoByClient.get(client);
  if (!serverInfo || serverInfo.baseURL !== client.baseURL) {
    const server = parseServerAddress(client.baseURL);
    serverInfo = { platform: detectPlatform(client, server?.address ?? ''), server, baseURL: client.baseURL };
    serverInfoByClient.set(client, serverInfo);
  }
  return { platform: serverInfo.platform, server: serverInfo.server };
}

function detectPlatform(client: object, hostname: string): string | undefined {
  const names = [...listClassNames(Object.getPrototypeOf(client) as object), hostname];
  return PLATFORM_PATTERNS.find(({ pattern }) => names.some((name) => pattern.test(name)))?.platform;
}

/** Returns the constructor name of each object in the prototype chain that starts at `prototype`. */
function listClassNames(prototype: object | null): string[] {
  if (!prototype) return [];
  return [prototype.constructor.name, ...listClassNames(Object.getPrototypeOf(prototype) as object | null)];
}
