"""Write a small data set of taxi trips: python make_data.py FOLDER"""

import random
import sys

import apache_beam as beam

import tfr_beam


def trip(number):
    rng = random.Random(number)
    miles = round(rng.expovariate(0.3), 1)
    return {
        "trip_id": number,
        "driver": f"driver-{rng.randrange(200)}",
        "miles": miles,
        "fare": round(3.25 + 2.25 * miles, 2),
        "tip": round(rng.uniform(1, 5), 2) if rng.random() < 0.4 else None,
        "zones": [rng.randrange(77) for _ in range(rng.randint(1, 4))],
    }


with beam.Pipeline(runner="FnApiRunner", argv=[]) as p:
    _ = (
        p
        | beam.Create(range(10_000), reshuffle=False)
        | beam.Map(trip)
        | tfr_beam.EncodeExamples()
        | tfr_beam.WriteToTFRecord(f"{sys.argv[1]}/", file_name_suffix=".tfrecords", num_shards=2)
    )
