// Counters become rates: each reading is set beside one that is a second or two older.

const SHORTEST_SECONDS = 0.9;
const LONGEST_SECONDS = 30;

export class Growth {
  constructor(key) {
    Object.assign(this, { key, readings: [] });
  }

  // Gives each item `before` (its earlier reading, if there is one) and `perSecond(field)`.
  follow(items, uptime) {
    const age = (reading) => uptime - reading.uptime;
    this.readings = this.readings.filter((reading) => age(reading) >= 0 && age(reading) < LONGEST_SECONDS);
    const earlier = this.readings.findLast((reading) => age(reading) >= SHORTEST_SECONDS);
    if (earlier === this.readings.at(-1)) {
      const latest = { uptime, items: new Map(items.map((item) => [this.key(item), item])) };
      this.readings = [...this.readings.slice(-1), latest];
    }
    return items.map((item) => {
      const before = earlier?.items.get(this.key(item));
      const perSecond = (field) => (before && item[field] >= before[field] ? (item[field] - before[field]) / age(earlier) : null);
      return { ...item, before, perSecond };
    });
  }
}
