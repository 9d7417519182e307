import { isMainThread } from 'node:worker_threads';
import { trace, type ProxyTracerProvider, type Tracer } from '@opentelemetry/api';
import { SCOPE_NAME } from './attributes';
import { ExportPipeline } from './export/pipeline';
import { isExportDisabled, readDestination, readResourceAttributes } from './export/settings';
import { createTracerSink } from './export/tracer-sink';
import type { RecorderProvider } from './patch/context';
import { Recorder, type CallSink } from './recorder';
import { getSingleton } from './util/global-state';
import { runWithErrorWarning } from './util/warnings';

/** Discards calls while exporting is disabled. They are still observed, so that budgets are enforced. */
const NOOP_SINK: CallSink = { addCall() {}, addSpan() {} };

/** A tracer of the OpenTelemetry SDK, with its private `_resource` field. */
interface SdkTracer {
  _resource?: { attributes: Record<string, unknown> };
}

/**
 * Owns the recorder of the current thread, and selects exactly one sink for each call: either the application's
 * OpenTelemetry tracer, or the direct sink, which exports through this package's own pipeline.
 */
class Runtime implements RecorderProvider {
  readonly recorder = new Recorder('sdk');
  /** True once `register` has enabled tracing. */
  isRegistered = false;
  /** True once `instrument` or `instrumentFetch` has been called. */
  isInstrumentedManually = false;
  /** Set while an `AdvisorInstrumentation` is enabled. */
  getInstrumentationTracer?: () => Tracer | undefined;
  private readonly pipelineByDestination = new Map<string, ExportPipeline>();
  private readonly sinkByTracer = new WeakMap<Tracer, CallSink>();
  private globalTracer?: Tracer;
  private directSink?: CallSink;
  /** Whether ADVISORSCOPE_ENDPOINT was set at the time of the first call. */
  private hasCollectorEndpoint?: boolean;

  getSink(): CallSink | undefined {
    const isEnabled = this.isRegistered || this.isInstrumentedManually || this.getInstrumentationTracer;
    if (!isEnabled) return undefined;

    this.hasCollectorEndpoint ??= Boolean(process.env.ADVISORSCOPE_ENDPOINT);
    const shouldExportDirectly = this.isRegistered || this.hasCollectorEndpoint;
    const tracer = shouldExportDirectly ? undefined : this.getApplicationTracer();
    if (!tracer) {
      this.directSink ??= this.createDirectSink();
      return this.directSink;
    }

    if (!this.sinkByTracer.has(tracer)) this.sinkByTracer.set(tracer, createTracerSink(tracer));
    return this.sinkByTracer.get(tracer);
  }

  async flush(): Promise<void> {
    await Promise.all([...this.pipelineByDestination.values()].map(({ queue }) => queue.flush()));
  }

  /**
   * Exports the calls that terminated processes left in the journal. Creating the pipeline also installs the main
   * thread's exit handler, which exports the calls of this process's worker threads.
   */
  sendBacklog(): void {
    if (isMainThread && !isExportDisabled(process.env)) this.getPipeline().queue.sendBacklog();
  }

  private getApplicationTracer(): Tracer | undefined {
    return this.getInstrumentationTracer?.() ?? this.getGlobalTracer();
  }

  /** Returns a tracer of the global tracer provider, or `undefined` if no provider is registered. */
  private getGlobalTracer(): Tracer | undefined {
    const provider = trace.getTracerProvider() as Partial<ProxyTracerProvider>;
    this.globalTracer ??= provider.getDelegateTracer?.(SCOPE_NAME);
    return this.globalTracer;
  }

  /** Runs at the first call rather than at start-up, so that variables loaded from a .env file take effect. */
  private createDirectSink(): CallSink {
    if (isExportDisabled(process.env)) return NOOP_SINK;
    // The OpenTelemetry API cannot return a provider's resource, but the SDK's tracers have it in a private field.
    const tracers =
      this.isInstrumentedManually || this.getInstrumentationTracer
        ? [this.getInstrumentationTracer?.(), this.getGlobalTracer()]
        : [];
    const applicationResource = (tracers as Array<SdkTracer | undefined>).find(
      (tracer) => tracer?._resource,
    )?._resource;
    return this.getPipeline().queue.createSink(
      readResourceAttributes(process.env, process.argv[1], applicationResource?.attributes),
    );
  }

  /** Returns the pipeline for the destination that the environment now specifies, and creates it on first use. */
  private getPipeline(): ExportPipeline {
    const destination = readDestination(process.env);
    const destinationKey = JSON.stringify(destination);
    if (this.pipelineByDestination.size === 0) {
      process.on('exit', () => runWithErrorWarning(() => this.onProcessExit()));
    }

    let pipeline = this.pipelineByDestination.get(destinationKey);
    if (!pipeline) {
      pipeline = new ExportPipeline(destination);
      this.pipelineByDestination.set(destinationKey, pipeline);
    }
    return pipeline;
  }

  private onProcessExit(): void {
    this.recorder.endOpenCalls();
    for (const pipeline of this.pipelineByDestination.values()) pipeline.shutdown(isMainThread);
  }
}

export const runtime = getSingleton('runtime', () => new Runtime());
