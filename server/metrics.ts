import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { ConsumerEvents } from '../collector/kafka/consumer';
import type { IngestCounts, SpanBatch } from '../collector/otlp/span-batch';

/** The help text of the span counter for each outcome of ingestion. */
const SPAN_COUNTER_HELP = {
  accepted: 'advisorscope spans that were written durably',
  rejected: 'advisorscope spans that failed validation',
  ignored: "Other instrumentations' spans",
};

/** The help text of the backlog gauge for each unit. */
const BACKLOG_GAUGE_HELP = {
  steps: 'Stored steps that the rollups do not include yet',
  seconds: 'Age of the oldest stored step that the rollups do not include yet',
};

/** How often prom-client samples the event loop delay. */
const EVENT_LOOP_SAMPLE_INTERVAL_MS = 1000;

/** The Prometheus metrics of the ingest pipeline, which a collector serves at `/metrics`. */
export class PipelineMetrics implements ConsumerEvents {
  readonly registry = new Registry();
  private readonly spanCounters = Object.entries(SPAN_COUNTER_HELP).map(([outcome, help]) => ({
    outcome: outcome as keyof typeof SPAN_COUNTER_HELP,
    counter: new Counter({
      name: `advisorscope_spans_${outcome}_total`,
      help,
      labelNames: ['from'],
      registers: [this.registry],
    }),
  }));
  private readonly insertDurationHistogram = new Histogram({
    name: 'advisorscope_insert_duration_seconds',
    help: 'Time to make a batch durable',
    registers: [this.registry],
  });
  private readonly insertFailureCounter = new Counter({
    name: 'advisorscope_insert_failures_total',
    help: 'Batches that could not be made durable, and so were not acknowledged',
    registers: [this.registry],
  });
  private readonly deadLetterCounter = new Counter({
    name: 'advisorscope_dead_letters_total',
    help: 'Kafka messages that could not be read',
    registers: [this.registry],
  });
  private readonly consumerLagGauge = new Gauge({
    name: 'advisorscope_consumer_lag_messages',
    help: 'Kafka messages not yet stored, as of the last fetch',
    labelNames: ['partition'],
    registers: [this.registry],
  });

  constructor() {
    collectDefaultMetrics({ register: this.registry, eventLoopMonitoringPrecision: EVENT_LOOP_SAMPLE_INTERVAL_MS });
    // A labelled counter has no series until its first increment.
    for (const { counter } of this.spanCounters) counter.inc({ from: 'otlp' }, 0);
  }

  /** Adds gauges for the steps that await aggregation. Each scrape calls `getBacklog`; a failure gives NaN. */
  registerBacklogGauges(getBacklog: () => Promise<{ steps: number; seconds: number }>): void {
    for (const unit of ['steps', 'seconds'] as const) {
      const gauge: Gauge = new Gauge({
        name: `advisorscope_unsettled_${unit}`,
        help: BACKLOG_GAUGE_HELP[unit],
        registers: [this.registry],
        async collect() {
          const backlog = await getBacklog().catch(() => undefined);
          gauge.set(backlog ? backlog[unit] : Number.NaN);
        },
      });
    }
  }

  recordSpanCounts(source: 'otlp' | 'kafka', counts: IngestCounts): void {
    for (const { outcome, counter } of this.spanCounters) counter.inc({ from: source }, counts[`${outcome}Count`]);
  }

  /** Records the duration of a write that has just started, and counts its failure. Returns the write's outcome. */
  measureInsert<T>(pendingWrite: Promise<T>): Promise<T> {
    const stopTimer = this.insertDurationHistogram.startTimer();
    pendingWrite.catch(() => this.insertFailureCounter.inc());
    return pendingWrite.finally(() => stopTimer());
  }

  onBatchStored(batch: SpanBatch): void {
    this.recordSpanCounts('kafka', batch);
  }

  onDeadLetter(): void {
    this.deadLetterCounter.inc();
  }

  onLagChange(partition: number, messageCount: number): void {
    this.consumerLagGauge.set({ partition }, messageCount);
  }

  onRebalance(): void {
    this.consumerLagGauge.reset();
  }
}
