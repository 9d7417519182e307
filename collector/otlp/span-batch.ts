import { groupBy } from '../../common/collections';
import { LIMITS } from '../../common/limits';
import { HOUR_MS } from '../../common/time';
import {
  buildCallSpans,
  generateRandomId,
  mergeTags,
  NO_TAGS,
  RESULT_EVALUATION_NAME,
  TAG_PREFIX,
  type AttributeList,
  type Attributes,
  type Call,
  type JournalEntry,
  type SpanData,
  type Tags,
} from '../../instrumentation/internal';
import { findPermissionError } from './permissions';
import {
  addRawTag,
  createAttributeSlots,
  getServiceName,
  SLOT,
  SLOT_BY_KEY,
  SPAN_ID_BYTES,
  TRACE_ID_BYTES,
  type AttributeSlots,
  type AttributeValue,
  type DecodedSpan,
  type RawTags,
} from './span';
import { MIN_TIME_MS, validateResource, validateSpan, type PIPELINE_EVENT_KINDS } from './validate';

const ANTHROPIC_PROVIDER_PATTERN = /^anthropic$/i;
/** The length of a trace ID and a span ID together, in hexadecimal. */
const MAX_REJECTION_ID_LENGTH = 2 * (TRACE_ID_BYTES + SPAN_ID_BYTES);

/**
 * An event that affects data quality, such as dropped calls, rejected spans or consumer lag.
 * The property names are the column names of `notice_history`, the table of pipeline events.
 */
export interface PipelineEvent {
  kind: (typeof PIPELINE_EVENT_KINDS)[number];
  service: string;
  id: string;
  time: number;
  /** Cumulative among events with the same `kind`, `service` and `id`, so their counts must not be summed. */
  count: number;
  detail: string;
}

/** The outcome of a conversation's task, as reported by the user. The property names are columns of `result_log`. */
export interface TaskResult {
  conversation: string;
  time: number;
  service: string;
  /** 1 for a pass, 0 for a failure, or null if only a score was reported. */
  success: number | null;
  score: number | null;
}

/**
 * A destination for batches: the store, Kafka or another collector.
 * `write` resolves only once the batch is durable. Another collector may reject some spans, and `write` then resolves to
 * their number.
 */
export interface SpanSink {
  write(batch: SpanBatch): Promise<number | void>;
}

export type IngestCounts = Pick<
  SpanBatch,
  'acceptedCount' | 'ignoredCount' | 'rejectedCount' | 'firstValidationError' | 'warning'
>;

/** What is computed once for a resource and reused for its consecutive spans. */
interface ResourceCache {
  resource: AttributeSlots;
  validationError?: string;
  tags: Tags;
  /** The resource's tags merged with a span's, by the span's serialized tags. A request has few distinct tag sets. */
  mergedTagsByKey: Map<string, Tags>;
}

/** The validated steps, task results and pipeline events of one export request or import, with counts of its spans. */
export class SpanBatch {
  /** The step spans that passed validation. */
  readonly steps: DecodedSpan[] = [];
  readonly results: TaskResult[] = [];
  private readonly pipelineEventByKey = new Map<string, PipelineEvent>();
  acceptedCount = 0;
  /** The number of spans from other instrumentations. */
  ignoredCount = 0;
  /** The number of spans that failed validation or are not permitted. */
  rejectedCount = 0;
  firstValidationError?: string;
  /** Why the first invalid tag was dropped. Its span is still accepted. */
  warning?: string;
  private resourceCache?: ResourceCache;

  /**
   * @param resourceTags The keys of the resource attributes that are stored as tags.
   * @param allowsCorrections If false, spans with a non-zero revision are rejected.
   */
  constructor(
    readonly resourceTags: readonly string[] = [],
    private readonly allowsCorrections = true,
  ) {}

  get pipelineEvents(): PipelineEvent[] {
    return [...this.pipelineEventByKey.values()];
  }

  /** Returns the name of the tag that the attribute `key` defines, or undefined if the attribute is not a tag. */
  getTagName(key: string, isResource: boolean): string | undefined {
    if (key.startsWith(TAG_PREFIX)) return key.slice(TAG_PREFIX.length);
    return isResource && this.resourceTags.includes(key) ? key : undefined;
  }

  /**
   * Stores an attribute in its slot or as a tag, or discards it if it is neither. A resource attribute can be both.
   * The protobuf decoder applies the same rules to the bytes of the key, to avoid decoding it.
   */
  setAttribute(slots: AttributeSlots, key: string, value: AttributeValue | undefined, isResource: boolean): void {
    const slot = SLOT_BY_KEY.get(key);
    if (slot !== undefined) slots[slot] = value;
    if (slot !== undefined && !isResource) return;
    const tagName = this.getTagName(key, isResource);
    if (tagName !== undefined) addRawTag(slots, tagName, value);
  }

  /**
   * Classifies a decoded span. A step, a pipeline event or a task result is validated and kept, whatever its scope.
   * Any other span is only counted: as accepted if advisorscope created it (a call span), and otherwise as ignored.
   * @param isAdvisorscopeScope Whether the name of the span's instrumentation scope is SCOPE_NAME.
   */
  addSpan(span: DecodedSpan, isAdvisorscopeScope: boolean): void {
    if (isKnownSpan(span.attributes)) this.addKnownSpan(span);
    else if (isAdvisorscopeScope) this.acceptedCount++;
    else this.recordThirdPartySpan(span);
  }

  /** Among events with the same kind, service and ID, keeps the one with the highest count. */
  addPipelineEvent(event: PipelineEvent): void {
    // Every distinct count of a `dropped` event is kept, so that each increase is attributed to the day of its report.
    const countKey = event.kind === 'dropped' ? event.count : '';
    const key = `${event.kind}\t${event.service}\t${event.id}\t${countKey}`;
    const previousCount = this.pipelineEventByKey.get(key)?.count ?? 0;
    if (event.count >= previousCount) this.pipelineEventByKey.set(key, event);
  }

  /**
   * Adds calls directly, without an OTLP encoding step.
   * @param standaloneSpans Spans that belong to no call: task results and pipeline events.
   */
  addCalls(resourceAttributes: Attributes, calls: Call[], standaloneSpans: SpanData[] = []): this {
    const resource = this.fillSlots(createAttributeSlots(), Object.entries(resourceAttributes).flat(), true);
    const addSpanData = (spanData: SpanData, traceId: string, sharedSlots: AttributeSlots): void => {
      const slots: AttributeSlots = sharedSlots.slice();
      slots.tags = sharedSlots.tags;
      this.addKnownSpan({
        resource,
        traceId,
        // The second half of the trace ID is used as the span ID.
        spanId: traceId.slice(2 * SPAN_ID_BYTES),
        startTimeMs: spanData.start,
        endTimeMs: spanData.end,
        tags: NO_TAGS,
        attributes: this.fillSlots(slots, spanData.attributes),
      });
    };
    for (const spanData of standaloneSpans) {
      addSpanData(spanData, generateRandomId(TRACE_ID_BYTES), createAttributeSlots());
    }
    for (const call of calls) {
      const { sharedAttributes, stepSpans } = buildCallSpans(call);
      const sharedSlots = this.fillSlots(createAttributeSlots(), sharedAttributes);
      const traceId = call.parent?.traceId ?? generateRandomId(TRACE_ID_BYTES);
      for (const stepSpan of stepSpans) addSpanData(stepSpan, traceId, sharedSlots);
    }
    return this;
  }

  addEntries(entries: JournalEntry[]): this {
    const entriesByResource = groupBy(entries, (entry) => JSON.stringify(entry.resource));
    for (const resourceEntries of entriesByResource.values()) {
      const calls = resourceEntries.flatMap((entry) => entry.call ?? []);
      const standaloneSpans = resourceEntries.flatMap((entry) => entry.span ?? []);
      this.addCalls(resourceEntries[0]!.resource, calls, standaloneSpans);
    }
    return this;
  }

  /** Validates and adds a span that describes a step, a pipeline event or a task result. */
  private addKnownSpan(span: DecodedSpan): void {
    const resourceCache = this.getResourceCache(span.resource);
    const validationError = resourceCache.validationError ?? validateSpan(span);
    const rejectionReason = validationError ?? findPermissionError(span, this.allowsCorrections);
    if (rejectionReason) {
      this.rejectedCount++;
      this.firstValidationError ??= rejectionReason;
      if (validationError) this.recordInvalidSpan(span, validationError);
      return;
    }
    this.acceptedCount++;
    if (span.attributes[SLOT.stepIndex] !== undefined) {
      span.tags = this.resolveSpanTags(resourceCache, span.attributes.tags);
      this.steps.push(span);
    } else if (span.attributes[SLOT.eventKind] !== undefined) {
      this.addPipelineEvent(toPipelineEvent(span));
    } else {
      this.results.push(toTaskResult(span));
    }
  }

  /**
   * Counts a span of another instrumentation. If the span describes a call to Anthropic, its service may be missing
   * advisorscope, which is reported as one `uninstrumented` event per service and hour.
   */
  private recordThirdPartySpan({ resource, attributes, startTimeMs }: DecodedSpan): void {
    this.ignoredCount++;
    const provider =
      attributes[SLOT.provider] ?? attributes[SLOT.legacyProvider] ?? attributes[SLOT.openInferenceProvider];
    if (typeof provider !== 'string' || !ANTHROPIC_PROVIDER_PATTERN.test(provider)) return;
    const time = getValidTimeOrNow(startTimeMs);
    this.addPipelineEvent({
      kind: 'uninstrumented',
      service: getTruncatedServiceName(resource),
      id: String(Math.floor(time / HOUR_MS)),
      time,
      count: 1,
      detail: '',
    });
  }

  /** Copies `attributes`, a flat list of alternating keys and values, into `slots`. */
  private fillSlots(slots: AttributeSlots, attributes: AttributeList, isResource = false): AttributeSlots {
    for (let index = 0; index < attributes.length; index += 2) {
      this.setAttribute(slots, attributes[index] as string, attributes[index + 1], isResource);
    }
    return slots;
  }

  private getResourceCache(resource: AttributeSlots): ResourceCache {
    if (this.resourceCache?.resource !== resource) {
      this.resourceCache = {
        resource,
        validationError: validateResource(resource),
        tags: this.mergeRawTags(NO_TAGS, resource.tags),
        mergedTagsByKey: new Map(),
      };
    }
    return this.resourceCache;
  }

  /** Returns the resource's tags, overridden by `spanTags`. */
  private resolveSpanTags(resourceCache: ResourceCache, spanTags: RawTags | undefined): Tags {
    if (!spanTags) return resourceCache.tags;
    // The length prefixes and the type make the key unambiguous.
    let cacheKey = '';
    for (const [name, value] of spanTags) {
      cacheKey += `${name.length}:${name}${typeof value}${String(value).length}:${value}`;
    }
    let mergedTags = resourceCache.mergedTagsByKey.get(cacheKey);
    if (!mergedTags) {
      mergedTags = this.mergeRawTags(resourceCache.tags, spanTags);
      resourceCache.mergedTagsByKey.set(cacheKey, mergedTags);
    }
    return mergedTags;
  }

  private mergeRawTags(baseTags: Tags, rawTags: RawTags | undefined): Tags {
    if (!rawTags) return baseTags;
    // mergeTags would store UNSUPPORTED_VALUE, which is NaN, as "NaN". It drops an object value with a warning instead.
    const entries = rawTags.map(([name, value]) => [name, Number.isNaN(value) ? {} : value] as const);
    return mergeTags(baseTags, entries, (reason) => {
      this.warning ??= `a tag was dropped: ${reason}`;
    });
  }

  /** Counts `span` in the `rejected` event for its service and `validationError`. */
  private recordInvalidSpan(span: DecodedSpan, validationError: string): void {
    const service = getTruncatedServiceName(span.resource);
    const key = `rejected\t${service}\t${validationError}`;
    // The event ID is derived from the first rejected span, so that a retried request is not counted twice.
    const id = `${span.traceId}${span.spanId}`.replace(/[^\da-f]/g, '').slice(0, MAX_REJECTION_ID_LENGTH);
    const event = this.pipelineEventByKey.get(key) ?? {
      kind: 'rejected',
      service,
      id,
      time: getValidTimeOrNow(span.startTimeMs),
      count: 0,
      detail: validationError,
    };
    event.count++;
    this.pipelineEventByKey.set(key, event);
  }
}

/** Whether the attributes describe a step, a pipeline event or a task result. */
function isKnownSpan(values: AttributeSlots): boolean {
  return (
    values[SLOT.stepIndex] !== undefined ||
    values[SLOT.eventKind] !== undefined ||
    values[SLOT.resultName] === RESULT_EVALUATION_NAME
  );
}

function toPipelineEvent({ attributes, resource, spanId, startTimeMs }: DecodedSpan): PipelineEvent {
  return {
    kind: attributes[SLOT.eventKind] as PipelineEvent['kind'],
    service: getServiceName(resource),
    id: String(attributes[SLOT.eventId] ?? spanId),
    time: startTimeMs,
    count: Number(attributes[SLOT.eventCount] ?? 1),
    detail: String(attributes[SLOT.eventDetail] ?? ''),
  };
}

function toTaskResult({ attributes, resource, startTimeMs }: DecodedSpan): TaskResult {
  const label = attributes[SLOT.resultLabel];
  return {
    conversation: attributes[SLOT.conversationId] as string,
    time: startTimeMs,
    service: getServiceName(resource),
    success: label === undefined ? null : Number(label === 'pass'),
    score: (attributes[SLOT.resultScore] as number | undefined) ?? null,
  };
}

/** For a resource that has not passed validation, and whose service name may therefore have any length. */
function getTruncatedServiceName(resource: AttributeSlots): string {
  return getServiceName(resource).slice(0, LIMITS.attributeLength);
}

/** Replaces an unvalidated time that is too old, in the future or NaN with the current time. */
function getValidTimeOrNow(timeMs: number): number {
  return timeMs > MIN_TIME_MS && timeMs < Date.now() ? timeMs : Date.now();
}
