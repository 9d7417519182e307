/** Collects benchmark samples and summarizes them. A peer is the third-party tool that advisorscope is compared with. */

export interface Quartiles {
  median: number;
  /** The first quartile. */
  low: number;
  /** The third quartile. */
  high: number;
}

/** Bounds on the ratio of advisorscope's median to the peer's median, or on advisorscope's median if there is no peer. */
export interface Target {
  atMost?: number;
  atLeast?: number;
}

export interface PeerSamples {
  name: string;
  samples: number[];
}

interface MeasurementOptions {
  label: string;
  unit: string;
  /** The samples of advisorscope. */
  samples: number[];
  peer?: PeerSamples;
  target?: Target;
}

/** One row of a benchmark's results. */
export interface Measurement {
  label: string;
  unit: string;
  advisorscope: Quartiles;
  peer?: Quartiles & { name: string };
  /** advisorscope's median divided by the peer's median. */
  ratio?: number;
  target?: Target;
  isTargetMet?: boolean;
}

export function computeQuartiles(samples: number[]): Quartiles {
  const sortedSamples = samples.toSorted((a, b) => a - b);
  const computeQuantile = (level: number): number => {
    const index = (sortedSamples.length - 1) * level;
    return (sortedSamples[Math.floor(index)]! + sortedSamples[Math.ceil(index)]!) / 2;
  };
  return { median: computeQuantile(0.5), low: computeQuantile(0.25), high: computeQuantile(0.75) };
}

export function createMeasurement({ label, unit, samples, peer, target }: MeasurementOptions): Measurement {
  const quartiles = computeQuartiles(samples);
  const peerQuartiles = peer && { name: peer.name, ...computeQuartiles(peer.samples) };
  const ratio = peerQuartiles && quartiles.median / peerQuartiles.median;
  const isTargetMet = target && isWithinTarget(ratio ?? quartiles.median, target);
  return { label, unit, advisorscope: quartiles, peer: peerQuartiles, ratio, target, isTargetMet };
}

function isWithinTarget(value: number, { atMost = Infinity, atLeast = -Infinity }: Target): boolean {
  return value <= atMost && value >= atLeast;
}

/**
 * Runs every variant once per round, and returns the samples of each variant in round order. The order of the variants
 * rotates by one in each round, so that drift in the machine's speed favours no variant.
 */
export async function runInterleaved<Name extends string, Sample>(
  roundCount: number,
  variants: Record<Name, () => Promise<Sample>>,
): Promise<Record<Name, Sample[]>> {
  const names = Object.keys(variants) as Name[];
  const samples = Object.fromEntries(names.map((name) => [name, [] as Sample[]])) as Record<Name, Sample[]>;
  for (let round = 0; round < roundCount; round++) {
    for (let position = 0; position < names.length; position++) {
      const name = names[(round + position) % names.length]!;
      samples[name].push(await variants[name]());
    }
  }
  return samples;
}

/** Subtracts from each sample the baseline sample of the same round. */
export function subtractBaseline(samples: number[], baselineSamples: number[]): number[] {
  return samples.map((sample, round) => sample - baselineSamples[round]!);
}
