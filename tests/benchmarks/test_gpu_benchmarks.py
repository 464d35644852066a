"""The counts of a compiled program, and the command that measures the host."""

import dataclasses
import json

import pytest

from benchmarks import host, streaming
from benchmarks.cases import CASES
from benchmarks.gpu import check
from benchmarks.gpu.counting import Counts, count, launches

PROGRAM = """\
%part (p: f32[100]) -> bf16[10] {
  %p = f32[100]{0} parameter(0)
  %s = f32[10]{0} slice(%p), slice={[0:10]}
  ROOT %c = bf16[10]{0} convert(%s)
}

%body (t: (f32[100])) -> (f32[100]) {
  %t = (f32[100]{0}) parameter(0)
  %x = f32[100]{0} get-tuple-element(%t), index=0
  %f = bf16[10]{0} fusion(%x), kind=kLoop, calls=%part
  %a = bf16[10]{0} custom-call(%f), custom_call_target="__cudnn$fmhaSoftmax"
  %g = (bf16[10]{0}, bf16[80]{0}) all-gather-start(%a), dimensions={0}
  %gd = bf16[80]{0} all-gather-done(%g)
  %r = f32[100]{0} all-reduce-start(%x), to_apply=%add
  %rd = f32[100]{0} all-reduce-done(%r)
  ROOT %out = (f32[100]{0}) tuple(%rd)
}

ENTRY %main (w: f32[100]) -> (f32[100]) {
  %w = f32[100]{0} parameter(0)
  %copy = f32[100]{0} copy(%w)
  %in = (f32[100]{0}) tuple(%copy)
  ROOT %loop = (f32[100]{0}) while(%in), condition=%c, body=%body, backend_config=TRIPS
}
""".replace("TRIPS", '{"known_trip_count":{"n":"4"}}')


def test_a_program_is_counted_for_each_step():
    fusion, attention, gather, total, copy = 40 + 20, 20 + 20, 20 + 180, 400 + 400, 400 + 400
    assert count(PROGRAM, steps=4) == Counts(
        kernels=4.25,
        moved_bytes=fusion + attention + gather + total + copy / 4,
        collectives=2,
        summed_bytes=400,
        summed_values=100,
        gathered_bytes=160,
        fused_attention=1,
    )


def test_only_what_is_over_its_budget_is_named():
    figures = {"together": 1, "other_bytes": 4e6, "kernels": 401, "moved_bytes": 12e9}
    figures |= {"evaluation": False, "devices": 1, "launches": 3}
    figures |= {"pooling_reads": 2 * 459e6, "pooling_gradient_reads": 0, "atomic_adds": 1}
    named = [line.split()[1] for line in check.excesses("cotel_tacos", figures, True)]
    assert named == ["other_bytes", "launches", "atomic_adds", "kernels", *check.POOLING]
    assert len(check.excesses("cotel_tacos", figures, False)) == 2
    assert len(check.excesses("viga", figures, True)) == 1


def test_poolings_reads_and_atomic_adds_are_counted():
    program = """\
%pool (p: bf16[8,4]) -> bf16[3,4] {
  %p = bf16[8,4]{1,0} parameter(0)
  %g = bf16[2,4]{1,0} gather(%p, %p), metadata={op_name="a/max_pool_backward/gather"}
  ROOT %w = bf16[3,4]{1,0} reduce-window(%p, %p), window={size=5x1}, op_name="max_pool_forward"
}

ENTRY %main (x: bf16[8,4]) -> bf16[8,4] {
  %x = bf16[8,4]{1,0} parameter(0)
  %f = bf16[3,4]{1,0} fusion(%x), kind=kLoop, calls=%pool
  %u = bf16[8,4]{1,0} scatter(%x, %x, %f), unique_indices=true, to_apply=%add
  ROOT %s = bf16[8,4]{1,0} scatter(%u, %x, %f), to_apply=%add
}
"""
    found = count(program)
    assert (found.pooling_reads, found.pooling_gradient_reads, found.atomic_adds) == (60, 8, 12)


def test_a_steps_launches_are_those_of_the_loops_body():
    thunks = """\
000: kCommandBuffer
    001: kCopy
002: kWhile
condition:
    003: kCustomKernel
  body:
    000: kCommandBuffer
        004: kCustomKernel
    005: kGemm
000: kCommandBuffer
    006: kCopy
"""
    assert launches(thunks) == ["CommandBuffer", "Gemm"]


@pytest.mark.slow
def test_the_host_benchmark_reports_every_figure(capsys, monkeypatch):
    path, whole = CASES["cotel_tacos"]
    few = whole.train._replace(videos=4, paragraphs=4)
    monkeypatch.setitem(
        CASES, "cotel_tacos", (path, dataclasses.replace(whole, train=few, val=few))
    )
    small = {"model.dim": 8, "model.heads": 2, "train.batch_size": 8, "data.max_words": 2}
    small |= {"data.num_clips": 2, "model.segment_path": False}
    flags = [f"--config.{name}={value}" for name, value in small.items()]
    host.main(["--case=cotel_tacos", "--epochs=1", *flags])
    figures = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert list(figures) == ["one_step_a_call", "default", "together_8", "validation", "save"]
    assert min(figures.values()) > 0


@pytest.mark.slow
def test_the_streaming_benchmark_reads_each_video_once(capsys):
    small = {"model.dim": 8, "model.heads": 2, "train.batch_size": 2, "data.max_words": 2}
    small |= {"data.num_clips": 2, "model.segment_path": False}
    flags = [f"--config.{name}={value}" for name, value in small.items()]
    streaming.main([f"--gigabytes={20 * 2 * 4096 * 4 / 1e9}", *flags])
    figures = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert figures["calls"] == 10 and 0 < figures["waiting_share"] < 1
    assert len(figures["memory_gb"]) == 4 and min(figures["memory_gb"]) > 0
