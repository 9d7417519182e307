/** Generates and sends the OTLP export requests of simulated agents. */
import type { Call } from '../instrumentation/call';
import { encodeOtlpJson } from '../test/support/calls';
import { toProtobuf } from '../test/support/protobuf';
import { generateConversation, STEPS_PER_CONVERSATION, TURNS_PER_CONVERSATION } from '../test/support/workload';

export const SERVICE_COUNT = 50;
/** This daily volume gives 10 million steps in 30 days. */
export const CONVERSATIONS_PER_DAY = 10_753;

const SPANS_PER_CONVERSATION = TURNS_PER_CONVERSATION + STEPS_PER_CONVERSATION;
/** Gives about 512 spans, the default batch size of an OpenTelemetry SDK. */
const CALLS_PER_REQUEST = 228;
const CONCURRENT_SENDERS = 32;
const TENANT_COUNT = 200;
const ARM_COUNT = 3;

export type OtlpEncoding = 'protobuf' | 'json';

export interface Traffic {
  calls: Call[];
  spanCount: number;
  /** In send order. A protobuf body is a Buffer, and a JSON body is a string. */
  requestBodies: Array<Buffer | string>;
}

interface TrafficOptions {
  seed: string;
  conversationCount: number;
  startTime: number;
  /** The conversations start at equal intervals over this period. */
  periodMs: number;
  encoding?: OtlpEncoding;
}

/** Generates conversations that are distributed evenly over `SERVICE_COUNT` services. */
export function generateTraffic(options: TrafficOptions): Traffic {
  const { conversationCount, encoding = 'protobuf' } = options;
  const callsByService = generateCallsByService(options);
  const requests = callsByService.flatMap((calls, serviceIndex) =>
    Array.from({ length: Math.ceil(calls.length / CALLS_PER_REQUEST) }, (_, requestIndex) => ({
      service: `service-${serviceIndex}`,
      calls: calls.slice(requestIndex * CALLS_PER_REQUEST, (requestIndex + 1) * CALLS_PER_REQUEST),
    })),
  );
  const requestBodies = requests
    .toSorted((a, b) => a.calls.at(-1)!.endTime - b.calls.at(-1)!.endTime)
    .map(({ service, calls }) => {
      const json = encodeOtlpJson(calls, service);
      return encoding === 'json' ? json : toProtobuf(json);
    });
  return { calls: callsByService.flat(), spanCount: conversationCount * SPANS_PER_CONVERSATION, requestBodies };
}

/** Returns the calls of each service, sorted by end time. */
function generateCallsByService({ seed, conversationCount, startTime, periodMs }: TrafficOptions): Call[][] {
  const callsByService = Array.from({ length: SERVICE_COUNT }, (): Call[] => []);
  for (let index = 0; index < conversationCount; index++) {
    const calls = generateConversation(`${seed}/${index}`, startTime + (index * periodMs) / conversationCount);
    const tags = { tenant: `tenant-${index % TENANT_COUNT}`, arm: `${index % ARM_COUNT}` };
    callsByService[index % SERVICE_COUNT]!.push(...calls.map((call) => ({ ...call, tags })));
  }
  for (const calls of callsByService) calls.sort((a, b) => a.endTime - b.endTime);
  return callsByService;
}

/** Sends the requests to the OTLP receiver at `url` as fast as it acknowledges them. */
export async function sendTraffic(url: string, { requestBodies }: Traffic): Promise<void> {
  // All senders share this iterator, so each body is sent once.
  const pendingBodies = requestBodies.values();
  const sendPendingBodies = async (): Promise<void> => {
    for (const body of pendingBodies) await sendRequest(url, body);
  };
  await Promise.all(Array.from({ length: CONCURRENT_SENDERS }, sendPendingBodies));
}

async function sendRequest(url: string, body: Buffer | string): Promise<void> {
  const headers = { 'content-type': typeof body === 'string' ? 'application/json' : 'application/x-protobuf' };
  const response = await fetch(`${url}/v1/traces`, { method: 'POST', headers, body });
  const responseText = await response.text();
  if (!response.ok) throw new Error(`POST ${url}/v1/traces returned status ${response.status}: ${responseText}`);
}
