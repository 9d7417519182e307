// Converts a `Call` to spans: one for the call, and one for each of its steps. The store reads only the step spans.
import type { Attributes as SpanAttributes } from '@opentelemetry/api';
import { ATTR, CALL_LABEL_NAMES, RESULT_EVALUATION_NAME, TAG_PREFIX, type Attributes } from '../attributes';
import { countPromptTokens, isExecutorMessage, type Call, type CallStep, type Tokens } from '../call';
import { generateRandomId } from '../util/ids';
import { computeStepIntervals, type StepInterval } from './timeline';

type AttributeValue = Attributes[string];

/** `[name, value, name, value, ...]`. A flat array is several times cheaper to build than an object. */
export type AttributeList = AttributeValue[];

/** A span without its ids, which are generated on export. */
export interface SpanData {
  name: string;
  /** Epoch milliseconds. */
  start: number;
  end: number;
  failed: boolean;
  attributes: AttributeList;
  /** Separate from `attributes` because `gen_ai.response.finish_reasons` is an array. */
  finishReason?: string;
}

export interface CallSpans {
  /** Undefined if the Anthropic SDK created the call's span itself, and for a session total. */
  callSpan?: SpanData;
  /** Attributes of the whole call. Every step span gets them, because batching may separate it from the others. */
  sharedAttributes: AttributeList;
  stepSpans: SpanData[];
}

export interface ResultInput {
  conversation: string;
  success?: boolean;
  score?: number;
}

export function buildCallSpans(call: Call): CallSpans {
  const intervals = computeStepIntervals(call);
  return {
    callSpan: call.parent?.isCallSpan || isSessionTotal(call) ? undefined : buildCallSpan(call),
    sharedAttributes: buildSharedAttributes(call),
    stepSpans: call.response.steps.map((step, index) => buildStepSpan(call, step, index, intervals[index]!)),
  };
}

/** Builds the span that tells the store how many calls the exporter `exporterId` has dropped since it started. */
export function buildDroppedCallsSpan(
  exporterId: string,
  droppedCallCount: number,
  reason: string,
  time = Date.now(),
): SpanData {
  const attributes: AttributeList = [];
  attributes.push(ATTR.eventKind, 'dropped');
  attributes.push(ATTR.eventId, exporterId);
  attributes.push(ATTR.eventCount, droppedCallCount);
  attributes.push(ATTR.eventDetail, reason);
  return { name: 'advisorscope.dropped', start: time, end: time, failed: false, attributes };
}

/** Builds the span that records whether a conversation's task succeeded, and its score. */
export function buildResultSpan({ conversation, success, score }: ResultInput, time: number): SpanData {
  const attributes: AttributeList = [ATTR.resultName, RESULT_EVALUATION_NAME, ATTR.conversationId, conversation];
  if (success !== undefined) attributes.push(ATTR.resultLabel, success ? 'pass' : 'fail');
  if (score !== undefined) attributes.push(ATTR.resultScore, score);
  return { name: RESULT_EVALUATION_NAME, start: time, end: time, failed: false, attributes };
}

/** Merges `sharedAttributes` and the span's own attributes into the object that OpenTelemetry's API takes. */
export function toSpanAttributes(span: SpanData, sharedAttributes: AttributeList = []): SpanAttributes {
  const attributes: SpanAttributes = {};
  for (const list of [sharedAttributes, span.attributes]) {
    for (let index = 0; index < list.length; index += 2) attributes[list[index] as string] = list[index + 1]!;
  }
  if (span.finishReason) attributes[ATTR.finishReasons] = [span.finishReason];
  return attributes;
}

function isSessionTotal(call: Call): boolean {
  return call.lineage !== undefined;
}

/** Skips undefined, false and the empty string, which the collector assumes for an absent attribute. */
function addAttribute(list: AttributeList, name: string, value: AttributeValue | undefined): void {
  if (value !== undefined && value !== false && value !== '') list.push(name, value);
}

/** The attributes that both the call span and the step spans have. */
function buildIdentityAttributes({ response, platform, conversation, requestModel, tags }: Call): AttributeList {
  const list: AttributeList = [ATTR.provider, platform ?? 'anthropic'];
  addAttribute(list, ATTR.requestModel, requestModel);
  addAttribute(list, ATTR.messageId, response.id);
  addAttribute(list, conversation?.inferred ? ATTR.inferredConversationId : ATTR.conversationId, conversation?.id);
  addAttribute(list, ATTR.errorType, response.error);
  for (const key in tags) list.push(TAG_PREFIX + key, tags[key]!);
  return list;
}

/** Adds the standard `gen_ai.usage.*` attributes, summed over `tokenCounts`. Their input count includes cached tokens. */
function addUsageAttributes(list: AttributeList, tokenCounts: Tokens[]): void {
  if (tokenCounts.length === 0) return;
  const addSum = (name: string, getCount: (tokens: Tokens) => number): void => {
    const sum = tokenCounts.reduce((total, tokens) => total + getCount(tokens), 0);
    list.push(name, sum);
  };
  addSum(ATTR.totalInput, countPromptTokens);
  addSum(ATTR.totalOutput, (tokens) => tokens.output);
  addSum(ATTR.totalCacheRead, (tokens) => tokens.cacheRead);
  addSum(ATTR.totalCacheWrite, (tokens) => tokens.cacheWrite5m + tokens.cacheWrite1h);
}

function buildCallSpan(call: Call): SpanData {
  const { response, startTime, endTime, firstChunkTime, server } = call;
  const attributes = buildIdentityAttributes(call);
  attributes.push(ATTR.operation, 'chat');
  if (response.id !== undefined) addAttribute(attributes, ATTR.responseModel, response.model);
  if (server) attributes.push(ATTR.serverAddress, server.address, ATTR.serverPort, server.port);
  if (firstChunkTime !== undefined) attributes.push(ATTR.timeToFirstChunk, (firstChunkTime - startTime) / 1000);
  const executorTokenCounts = response.steps
    .filter((step) => step.tokens && !step.unbilled && isExecutorMessage(step.kind))
    .map((step) => step.tokens!);
  addUsageAttributes(attributes, executorTokenCounts);
  return {
    name: `chat ${call.requestModel ?? response.model}`.trim(),
    start: startTime,
    end: endTime,
    failed: response.error !== undefined,
    attributes,
    finishReason: response.stopReason,
  };
}

/** An attribute that has its default value is omitted, to keep the spans small. */
function buildSharedAttributes(call: Call): AttributeList {
  const { response, startTime, firstChunkTime } = call;
  const list = buildIdentityAttributes(call);
  list.push(ATTR.source, call.source);
  list.push(ATTR.status, response.status);
  list.push(ATTR.stepCount, response.steps.length);
  list.push(ATTR.durationMs, call.endTime - startTime);
  if (response.id === undefined) list.push(ATTR.callId, `call_${call.fallbackId ?? generateRandomId(16)}`);
  if (response.model !== call.requestModel) addAttribute(list, ATTR.executorModel, response.model);
  if (firstChunkTime !== undefined) list.push(ATTR.firstChunkMs, Math.max(0, firstChunkTime - startTime));
  if (call.attemptCount !== 1) addAttribute(list, ATTR.attempts, call.attemptCount);
  if (response.serviceTier !== 'standard') addAttribute(list, ATTR.serviceTier, response.serviceTier);
  if (response.speed !== 'standard') addAttribute(list, ATTR.speed, response.speed);
  if (response.geography !== 'global' && response.geography !== 'not_available') {
    addAttribute(list, ATTR.geography, response.geography);
  }
  if (response.webSearchCount) list.push(ATTR.webSearchCount, response.webSearchCount);
  addAttribute(list, ATTR.timeEstimated, call.timeEstimated);
  addAttribute(list, ATTR.stopReason, response.stopReason);
  for (const name of CALL_LABEL_NAMES) addAttribute(list, ATTR[name], call[name]);
  addAttribute(list, ATTR.turn, call.turn);
  addAttribute(list, ATTR.userTurn, call.userTurn);
  addAttribute(list, ATTR.isForkCopy, call.isForkCopy);
  addAttribute(list, ATTR.lineage, call.lineage);
  addAttribute(list, ATTR.overBudget, call.overBudget);
  addAdvisorAttributes(list, call);
  return list;
}

function addAdvisorAttributes(list: AttributeList, call: Call): void {
  const { advisor, response } = call;
  // Without this attribute the collector assumes "unknown" for saved responses and batch results, and else "known".
  if (call.advisorEnabledUnknown) list.push(ATTR.advisorStateKnown, 'unknown');
  else if (call.source === 'file' || response.serviceTier === 'batch') list.push(ATTR.advisorStateKnown, 'known');
  const consultationStep = response.steps.find((step) => step.consultation);
  if (advisor || consultationStep) list.push(ATTR.advisorModel, advisor?.model || consultationStep?.model || 'unknown');
  addAttribute(list, ATTR.maxUses, advisor?.maxUses);
  addAttribute(list, ATTR.maxTokens, advisor?.maxTokens);
  addAttribute(list, ATTR.caching, advisor?.caching);
}

function buildStepSpan(call: Call, step: CallStep, stepIndex: number, interval: StepInterval): SpanData {
  const { tokens, consultation } = step;
  const { start, end } = interval;
  const attributes: AttributeList = [];
  attributes.push(ATTR.stepIndex, stepIndex);
  attributes.push(ATTR.stepKind, step.kind);
  attributes.push(ATTR.stepOffsetMs, start - call.startTime);
  addAttribute(attributes, ATTR.responseModel, step.model);
  const hasUnmeasuredPause = consultation !== undefined && !consultation.pause;
  addAttribute(attributes, ATTR.timingEstimated, interval.isEstimated || hasUnmeasuredPause);
  addAttribute(attributes, ATTR.resumes, step.resumes);
  addAttribute(attributes, ATTR.unbilled, step.unbilled);
  addAttribute(attributes, ATTR.hasSummedPrompts, step.hasSummedPrompts);
  addAttribute(attributes, ATTR.stepSpeed, step.speed);
  if (tokens) {
    attributes.push(ATTR.inputTokens, tokens.input);
    attributes.push(ATTR.outputTokens, tokens.output);
    attributes.push(ATTR.cacheReadTokens, tokens.cacheRead);
    attributes.push(ATTR.cacheWrite5mTokens, tokens.cacheWrite5m);
    attributes.push(ATTR.cacheWrite1hTokens, tokens.cacheWrite1h);
    // The call span has only the executor's tokens, so a sum of gen_ai.usage.* over the trace counts each token once.
    if (!isExecutorMessage(step.kind) && !isSessionTotal(call)) addUsageAttributes(attributes, [tokens]);
  }
  if (consultation) {
    attributes.push(ATTR.consultationOutcome, consultation.outcome);
    addAttribute(attributes, ATTR.consultationId, consultation.id);
    addAttribute(attributes, ATTR.redacted, consultation.redacted);
    if (consultation.pause) attributes.push(ATTR.pauseMs, end - start);
  }
  const name = `${getOperationName(step)} ${step.model}`.trim();
  return { name, start, end, failed: consultation?.failed ?? call.response.status === 'failed', attributes };
}

function getOperationName(step: CallStep): string {
  if (step.consultation) return 'advisor';
  return step.kind === 'compaction' ? 'compaction' : 'executor';
}
