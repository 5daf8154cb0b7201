"""What the GPU would compute from a .tflite file in half precision, on the host's CPU."""

from dataclasses import replace

from edgeproof_runners.base import Job, Measurement, Wrapper
from edgeproof_runners.spool import Spool


class HalfSimulation(Wrapper):
    """Wraps a host runner. A job that it ran on the GPU delegate passes through."""

    def run(self, job: Job) -> Measurement:
        if job.precision != "fp16" or job.times_only:
            return self.inner.run(job)
        samples = Spool(job.scratch / "samples", job.samples)
        plain = self.inner.run(replace(job, samples=samples))
        if plain.delegation:
            return plain
        from edgeproof.targets.litert.simulation.half import write_simulation

        path = job.scratch / "simulated.tflite"
        if not write_simulation(job.model, path, job.fallback, job.accumulate == "fp16"):
            return plain
        rounded = self.inner.run(job.untimed(path, samples, "simulated"))
        path.unlink()
        return replace(
            plain,
            runtime=f"fp16 simulated in {plain.runtime}",
            values="simulated",
            outputs=rounded.outputs,
            host_outputs=plain.outputs,
        )
