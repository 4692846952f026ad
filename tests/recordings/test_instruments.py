"""Each instrument's layout gives its channels and its rate."""

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_equal

N = 40
U, Y = np.round(np.random.default_rng(0).normal(size=(2, N)), 4)
BOTH = {"u": U, "y": Y}
SCOPE = {"CH1": U, "CH2": Y}
BLOCKS = {"u": np.r_[U[:20], nan, U[20:]]}
TIMED = "{t:g}\t{u}\t{y}"


def rows(pattern, start=0, stop=N, first=0):
    return "".join(
        pattern.format(i=i, t=(i - start + first) / 100, u=U[i], y=Y[i]) + "\n"
        for i in range(start, stop)
    )


LABVIEW = "LabVIEW Measurement\t\nSeparator\tTab\nTime\t09:00:00.5\n***End_of_Header***\t\n"


def segment(count=N, x0=0.0, clock="09:00:00.5", names="X_Value\tu\ty", step="0.010000"):
    return (
        f"\t\nChannels\t2\t\t\nSamples\t{count}\t{count}\t\nTime\t{clock}\t{clock}\t\n"
        f"X_Dimension\tTime\tTime\t\nX0\t{x0:E}\t{x0:E}\t\nDelta_X\t{step}\t{step}\t\n"
        f"***End_of_Header***\t\t\t\n{names}\tComment\n"
    )


def two_segments(pattern, first=0, **second):
    halves = segment(20) + rows(pattern, 0, 20), segment(20, **second) + rows(pattern, 20, N, first)
    return LABVIEW + "".join(halves)


def beside(settings, pattern):
    padded = settings + [",,"] * (N - len(settings))
    lines = zip(padded, rows(pattern).splitlines(), strict=True)
    return "".join(line.replace("@", left) + "\n" for left, line in lines)


def ranged(span, unit="*"):
    return f"{LABCHART}Range=\t{span}\t10.000 V\nUnitName=\t{unit}\t*\n"


LVM = LABVIEW + segment() + rows(TIMED)
LABCHART = (
    "Interval=\t0.01 s\nTimeFormat=\tStartOfBlock\nChannelTitle=\tu\ty\nTopValue=\t2.0\t5.0\n"
)
BIOPAC = "run.acq\n10 msec/sample\n2 channels\nPressure\nmmHg\nFlow\nVolts\n"
TDS = ["Record Length,4.0e+01,", "Sample Interval,1.0e-02,", ",,", "Source,CH1,"]
DPO = ['"Record Length",40,"Points"', '"Sample Interval",1e-002,s', '"",,']
MSO = "Model,MSO54\n\nChannel,CH1,,Channel,CH2\nSample Interval,1e-02,,Sample Interval,1e-02\n,,\n"
STEP = "Step Information: R={0}K  (Run: {0}/2)\n"

EXPORTS = {
    "LabVIEW": (LVM, BOTH),
    "LabVIEW, decimal commas": (LVM.replace(".", ","), BOTH),
    "LabVIEW, commas": (LVM.replace("\t", ",").replace("Tab", "Comma"), BOTH),
    "LabVIEW, semicolons": (LVM.replace("\t", ";"), BOTH),
    "LabVIEW, a comment": (LVM.replace("\n0.05\t", "\tvalve 2\n0.05\t"), BOTH),
    "LabVIEW, no times": (LABVIEW + segment() + rows("\t{u}\t{y}"), BOTH),
    "LabVIEW, a time for each": (
        LABVIEW + segment(names="X_Value\tu\tX_Value\ty") + rows("{t}\t{u}\t{t}\t{y}"),
        BOTH,
    ),
    "LabVIEW, a special block": (
        LABVIEW + "***Start_Special***\nNotes\t5\n***End_Special***\n" + segment() + rows(TIMED),
        BOTH,
    ),
    "LabVIEW, segments apart": (two_segments(TIMED, clock="09:05:00"), BLOCKS),
    "LabVIEW, segments apart, no times": (two_segments("\t{u}\t{y}", clock="09:05:00"), BLOCKS),
    "LabVIEW, times that run on": (two_segments(TIMED, first=20), BOTH),
    "LabVIEW, starts that run on": (two_segments("\t{u}\t{y}", x0=0.2), BOTH),
    "LabVIEW, stamps that run on": (two_segments("\t{u}\t{y}", clock="09:00:00.7"), BOTH),
    "LabVIEW, a header for each sample": (
        LABVIEW + "".join(segment(1, step="1.0") + rows(TIMED, i, i + 1, i) for i in range(N)),
        BOTH,
    ),
    "LabChart": (LABCHART + rows(TIMED), BOTH),
    "LabChart, decimal commas": ((LABCHART + rows(TIMED)).replace(".", ","), BOTH),
    "LabChart, an interval in ms": (LABCHART.replace("0.01 s", "10 ms") + rows(TIMED), BOTH),
    "LabChart, another range in one unit": (
        ranged("10.000 V") + rows(TIMED, 0, 20) + ranged("2.000 V") + rows(TIMED, 20),
        BLOCKS,
    ),
    "LabChart, another range under a unit's name": (
        ranged("2.000 V", "Pa") + rows(TIMED, 0, 20) + ranged("50.0 mV", "Pa") + rows(TIMED, 20),
        BLOCKS,
    ),
    "LabChart, no times": (LABCHART + rows("{u}\t{y}"), BOTH),
    "LabChart, one channel": (LABCHART.replace("\ty", "") + rows("{u}"), {"u": U}),
    "LabChart, dates": (LABCHART + rows("{t}\t3/14/2024\t{u}\t{y}"), BOTH),
    "LabChart, comments": (LABCHART + rows(TIMED).replace("\n", "\t#* cuff 2 \n", 3), BOTH),
    "LabChart, blocks": (LABCHART + rows(TIMED, 0, 20) + LABCHART + rows(TIMED, 20, N, 20), BLOCKS),
    "BIOPAC": (BIOPAC + "sec\tCH1\tCH2\t\n\t40\t40\t\n" + rows(TIMED + "\t"), SCOPE),
    "BIOPAC, no times": (BIOPAC + "CH1\tCH2\t\n40\t40\t\n" + rows("{u}\t{y}\t"), SCOPE),
    "BIOPAC, commas": (
        BIOPAC + "milliSec,CH1,CH2,\n,40 samples,40 samples,\n" + rows("{i}0,{u},{y},"),
        SCOPE,
    ),
    "BIOPAC, no counts": (BIOPAC + "CH1\tCH2\n" + rows("{u}\t{y}"), SCOPE),
    "BIOPAC, no names": (BIOPAC + rows("{u}\t{y}\t"), {1: U, 2: Y}),
    "Siglent": ("Source,CH1,CH2\nSecond,Volt,Volt\n" + rows("{t},{u},{y}"), SCOPE),
    "Rigol, quotes": ('"X","CH 1 (V)"\n' + rows("{t},{u}"), {"CH 1 (V)": U}),
    "Rigol, increment": (
        "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-1e-03,1e-02\n" + rows("{i},{u},{y},"),
        SCOPE,
    ),
    "Rigol, tInc": ("CH1,CH2,t0 =-2e-03, tInc = 1.0e-02,\n" + rows("{u},{y},,"), SCOPE),
    "Rigol, units": ("X,CH1,CH2,\nSecond,Volt,Volt,\n" + rows("{t:e},{u},{y},"), SCOPE),
    "Rigol, unnamed time": (",CH1,CH2\nSecond,Volt,Volt\n" + rows("{t:e},{u},{y}, "), SCOPE),
    "Rigol, no units": ("X,CH 1 (V)\n" + rows("{t},{u}"), {"CH 1 (V)": U}),
    "Tektronix, settings beside": (beside(TDS, "@,{t:12.6f},{u:10},"), {"CH1": U}),
    "Tektronix, two side by side": (beside(DPO, "@,{t},{u},,@,{t},{y}"), {2: U, 4: Y}),
    "Tektronix, settings above": (MSO + "Labels,,\nTIME,CH1,CH2\n" + rows("{t:e},{u},{y}"), SCOPE),
    "Tektronix, two times": (
        MSO + "Label,a,,Label,b\nTIME,CH1,,TIME,CH2\n" + rows("{t},{u},,{t},{y}"),
        SCOPE,
    ),
    "Tektronix, times rounded away": (MSO + "TIME,CH1,CH2\n" + rows("-4.0,{u},{y}"), SCOPE),
    "LTspice, steps": (
        "time\tu\ty\n" + STEP.format(1) + rows(TIMED, 0, 20) + STEP.format(2) + rows(TIMED, 20),
        BLOCKS,
    ),
    "a start time and a rate": ("1500000000.0\n100.0\n" + rows("{u}"), {1: U}),
    "a rate among the settings": ("# Sampling rate: 0.1 kHz\nu,y\n" + rows("{u},{y}"), BOTH),
    "a header that comes again": (
        "t\tu\ty\n" + rows(TIMED, 0, 20) + "t\tu\ty\n" + rows(TIMED, 20),
        BLOCKS,
    ),
}


@pytest.mark.parametrize(("content", "expected"), EXPORTS.values(), ids=EXPORTS)
def test_an_export_gives_its_channels_and_rate(read_lines, content, expected):
    recording = read_lines(content)
    assert_equal({key: recording.channel(key) for key in expected}, expected)
    assert recording.rate == 100


@pytest.mark.parametrize("n_lost", [0, 2])
def test_a_rounded_step_neither_makes_nor_hides_a_seam(read_lines, n_lost):
    starts = np.array([0, 4000, 8000, 12_000 + n_lost]) / 3000
    body = rows("\t{u}\t{y}") * 100
    recording = read_lines(
        LABVIEW + "".join(segment(4000, x0, step="0.000333") + body for x0 in starts)
    )
    assert np.flatnonzero(np.isnan(recording["u"])).tolist() == ([12_000] if n_lost else [])
    assert recording.rate == pytest.approx(3000, rel=1e-6)


def test_an_infinite_interval_gives_no_rate(read_lines):
    header = "X,CH1,Start,Increment,\nSequence,Volt,0.0E+0,Inf\n"
    assert read_lines(header + rows("{i},{u},")).rate is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LVM + segment(names="X_Value\tp\tq") + rows(TIMED), "different channels"),
        (LVM + segment() + "0\t1.5\tx\n", "'x' in line 63"),
        (
            LABVIEW + segment(names="X_Value\tu\tX_Value\ty") + rows("{t}\t{u}\t{i}\t{y}"),
            "different rates",
        ),
        (LABCHART + rows(TIMED) + LABCHART.replace("0.01", "0.02") + rows(TIMED), "differ in rate"),
        (LVM.replace("0.010000\t0.010000", "0.010000\t0.020000"), "different clocks"),
        (LVM.replace("X0\t0.0", "X0\t1.0"), "different clocks"),
        (two_segments("\t{u}\t{y}", step="0.020000"), "different clocks"),
        (ranged("2.000 V") + rows(TIMED) + ranged("50.0 mV") + rows(TIMED), "unit differs"),
        (ranged("2.000 V") + rows(TIMED) + ranged("2.000 V", "Pa") + rows(TIMED), "unit differs"),
        (LABCHART, "no samples"),
    ],
)
def test_an_export_that_is_no_one_recording_is_refused(read_lines, content, cause):
    with pytest.raises(ValueError, match=cause):
        read_lines(content)
