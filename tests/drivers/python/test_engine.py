import json
import threading
import time

import pytest
from support import in_new_process, small_case

import ewald

# Many minutes of work.
LONG_CASE = small_case(1000, mosaic={"spread_deg": 0.5, "blocks": 20000})
LONG_CASE["crystal"]["shape"] = "square"


def test_statistics_count_the_tasks_since_the_last_call():
    ewald.statistics()
    ewald.simulate(small_case())
    figures = ewald.statistics()
    assert figures["workers"] == dict(zip(("cpu", "cuda"), ewald.workers(), strict=True))
    assert figures["codelets"]["diffraction.pixels"]["seconds"] > 0
    assert "diffraction.pixels" not in ewald.statistics()["codelets"]


def test_options_reach_the_engine_once(tmp_path):
    printed = in_new_process(f"""
        import ewald, pytest
        with pytest.raises(ewald.InputError, match="eager"):
            ewald.configure(sched="eagre")
        ewald.configure(cpus=1, gpus=0, sched="eager", trace=True)
        ewald.configure(cpus=1, gpus=0, sched="eager", trace=True)
        with pytest.raises(RuntimeError, match="other options"):
            ewald.configure(cpus=2)
        ewald.simulate({small_case()})
        print(*ewald.workers(), ewald.statistics({str(tmp_path / "trace.json")!r})["policy"])
    """)
    assert printed.split() == ["1", "0", "eager"]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "diffraction.pixels" in {event["name"] for event in events}


def test_other_threads_run_while_the_engine_works():
    shot = ewald.Shot(small_case(100, crystal=LONG_CASE["crystal"], mosaic={"spread_deg": 0.5, "blocks": 1000}))
    worker = threading.Thread(target=ewald.simulate, args=[shot])
    worker.start()
    turns = 0
    while worker.is_alive():
        turns += 1
        time.sleep(0.001)
    assert turns > 3


@pytest.mark.parametrize("call", ["simulate(shot)", "simulate_into(shot, numpy.empty(shot.shape))"])
def test_ctrl_c_cancels_a_shot_and_the_engine_goes_on(call):
    printed = in_new_process(f"""
        import os, signal, threading, numpy, ewald
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ewald.configure(cpus=1, gpus=0)  # So the next shot waits for whatever task is running.
        shot = ewald.Shot({LONG_CASE})
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            ewald.{call}
        except KeyboardInterrupt:
            print(ewald.simulate({small_case()}).image.sum() > 0)
        print(ewald.statistics()["codelets"]["diffraction.pixels"]["cpu"] < 100)
    """)
    assert printed.split() == ["True", "True"]


def test_a_signal_ends_a_job_that_waits_for_its_own_futures():
    printed = in_new_process("""
        import signal, numpy, ewald
        class Alarm(Exception): pass
        def ring(*_): raise Alarm
        signal.signal(signal.SIGALRM, ring)
        still = ewald.Experiment(ewald.Beam(1.0), ewald.Detector.flat((1000, 1000), 0.1, 100, (500, 500)))
        frames = ewald.Frames([numpy.ones((1000, 1000), "int32")] * 20000, still)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            ewald.find_spots(frames)
        except Alarm:
            decoded = ewald.statistics()["codelets"].get("bragg.decode", {"cpu": 0, "cuda": 0})
            print(decoded["cpu"] + decoded["cuda"] < 20000, len(ewald.find_spots([frames[0]]).experiments))
    """)
    assert printed.split() == ["True", "1"]


def test_a_forked_child_gets_an_error_and_ends():
    printed = in_new_process(f"""
        import os, sys, ewald
        def in_child(work):
            sys.stdout.flush()
            if os.fork() == 0:
                work()
                sys.exit()
            assert os.wait()[1] == 0
        in_child(lambda: print(ewald.simulate({small_case()}).image.shape[0]))
        shots = [ewald.Shot({small_case()})]
        image = ewald.simulate(shots[0]).image
        def refused():
            for call in (lambda: ewald.simulate(shots[0]), lambda: ewald.Shot({small_case()}), ewald.statistics):
                try:
                    call()
                except ewald.ForkError:
                    print("refused")
            shots.clear()
            print(image.sum() > 0)
        in_child(refused)
        print((ewald.simulate(shots[0]).image == image).all())
    """)
    assert printed.split() == ["1", "refused", "refused", "refused", "True", "True"]


def test_the_interpreter_ends_while_a_stream_and_a_thread_still_work():
    printed = in_new_process(f"""
        import itertools, threading, numpy, ewald
        still = ewald.Experiment(ewald.Beam(1.0), ewald.Detector.flat((64, 64), 0.1, 100, (32, 32)))
        results = ewald.stream(itertools.repeat(numpy.ones((64, 64), "uint16")), still)
        shot = ewald.Shot({small_case()})
        endless = map(ewald.simulate, itertools.repeat(shot))
        threading.Thread(target=all, args=[endless], daemon=True).start()
        print(next(results).index)
    """)
    assert printed.split() == ["0"]


def test_an_output_does_not_replace_another_kind_of_file(tmp_path):
    (notes := tmp_path / "notes").write_text("a year of work")
    with pytest.raises(FileExistsError):
        ewald.simulate(small_case()).write(notes)
    assert notes.read_text() == "a year of work"
