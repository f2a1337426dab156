package azure

import "github.com/mcm-driver/mcm-driver/pkg/providers/calls"

var (
	armReads  = calls.Quota{Name: "Resource Manager reads", Burst: 250, PerSecond: 25}
	armWrites = calls.Quota{Name: "Resource Manager writes", Burst: 200, PerSecond: 10}
	// China and Government have hourly limits instead of the two buckets above: 12,000 reads and 1,200 writes. These
	// buckets stay within them, because a full bucket plus an hour's refill adds up to the limit.
	hourly = map[calls.Quota]calls.Quota{
		armReads:  {Name: "Resource Manager reads per hour", Burst: 2000, PerSecond: 10000.0 / 3600},
		armWrites: {Name: "Resource Manager writes per hour", Burst: 200, PerSecond: 1000.0 / 3600},
	}

	vmGets    = calls.Quota{Name: "VM reads", Burst: 24000, PerSecond: 8000.0 / 60}
	vmLists   = calls.Quota{Name: "VM lists", Burst: 900, PerSecond: 300.0 / 60}
	vmUpdates = calls.Quota{Name: "VM updates", Burst: 1500, PerSecond: 500.0 / 60}
	polls     = calls.Quota{Name: "operation polls", Burst: 15000, PerSecond: 5000.0 / 60}

	diskWrites     = calls.Quota{Name: "disk writes", Burst: 1000, PerSecond: 1000.0 / 180}
	diskWritesLong = calls.Quota{Name: "disk writes per half hour", Burst: 8000, PerSecond: 8000.0 / 1800}

	graphQueries = calls.Quota{Name: "Resource Graph queries", Burst: 15, PerSecond: 3}

	networkReads  = calls.Quota{Name: "network reads", Burst: 10000, PerSecond: 10000.0 / 300}
	networkWrites = calls.Quota{Name: "network writes", Burst: 1000, PerSecond: 1000.0 / 300}
)
