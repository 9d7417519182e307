/**
 * A map that retains the most recently written entries: at least `generationSize` of them, and at most twice that.
 * When the current generation is full it replaces the previous generation, so eviction is O(1).
 */
export class BoundedCache<Value> {
  private currentGeneration = new Map<string, Value>();
  private previousGeneration = new Map<string, Value>();

  constructor(private readonly generationSize: number) {}

  get(key: string): Value | undefined {
    return this.currentGeneration.get(key) ?? this.previousGeneration.get(key);
  }

  set(key: string, value: Value): void {
    if (this.currentGeneration.size >= this.generationSize) {
      this.previousGeneration = this.currentGeneration;
      this.currentGeneration = new Map();
    }
    this.currentGeneration.set(key, value);
  }
}
