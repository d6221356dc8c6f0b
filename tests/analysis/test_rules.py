"""The rules grader on many phrasings. The questions and the expected outcomes are model-written."""

import json
import random

import pytest

from pytest_dsbench.extend.judging import instructs_the_judge
from pytest_dsbench.extend.rules import rule
from pytest_dsbench.extend.rules.options import split_options
from pytest_dsbench.extend.rules.text import plain

DAYS = "How many days is the plant open in Q4 2023?\n" + "\n".join(f"{c}. {72 + n}" for n, c in enumerate("ABCDEFGHI"))
CAPEX = "What is the total capex of Company A? a) 593.0m b) 598.3m c) 525.0m d) 583.3m"
GRID = "How many goals did Pella score? [1 mark]\nA 27 D 36 G 45\nB 30 E 39 H 48\nC 33 F 42 I 51\n\nThe rest are free."
RATIO = "Which ratio is the strictest? a. Current ratio b. Quick ratio c. Cash ratio d. A and B"
SIDES = "What is the deferred tax? a) 79.0m Asset b) 79.0m Liability c) 80.2m Asset d) 80.2m Liability"
YES = "Is the formula for EBIT correct? a. Yes b. No c. Not enough information"
TRAIN = "When did it reach station J? A. 8:42 a.m. B. 8:43 a.m. C. 8:44 p.m. D. 8:45 a.m"
WHEN = "When is the loan repaid?\nA) 1 Jul 2023\nB) 1 Oct 2023\nC) 1 Jan 2024"
LOSS = "What is the tax ($m)?\na. (168. 22)\nb. (168.79 )\nc. $6,819, 000"
PROFIT = "What is the difference in total profit between Scenario 1b and Scenario 1a, to the nearest dollar?"
EQUITY = "For Scenario 3, what is the Equity Investment Amount? [2 marks]"
PAIR = "Select Scenario 5. Which Operating Scenario (1 to 10) needs the most equity, and how much? [3 marks]"
WORDS = json.dumps({"Q": 1, "# of words": 7, "Xth word": "ABBEY", "Highest Word": "BYWAY", "Highest Score": 21})

# For each gold answer and question: the right answers, the wrong ones, and those that must only not pass.
CASES = {
    ("D", DAYS): (
        [
            "d", "(D)", "**D**", "D. 75", "75", "A plant runs 75 days, so the answer is D.", "D.", "D)", "d)", "[D]",
            "\"D\"", "'d'", "[\"D\"]", "*D*", "`D`", "\uff24", "D: 75", "D - 75", "D 75", "D (75)", "75 (D)",
            "75 days", "75.0", "seventy-five", "Option D", "option d", "Choice (d)", "Answer: d", "Answer D",
            "ANSWER: D", "The answer is: D", "**Answer:** D", "### Final Answer\n\n**D. 75**", "\\boxed{D}",
            "$\\boxed{\\text{D}}$", "\\[ \\boxed{75} \\]", "The answer is \\(\\textbf{(D)}\\ 75\\)",
            "<answer>D</answer>", "{\"answer\": \"D\"}", "{\"reasoning\": \"not C or E\", \"answer\": 75}",
            "```\nD\n```", "I think it's D", "I believe the answer is D.", "I'd go with D", "I choose D", "It is D.",
            "It's d.", "D is correct.", "D is the right answer", "Option D is correct; C is wrong.", "D, not C",
            "Not C; D", "The answer is D, not C.", "It's not C, it's D.", "Not A, B or C. The answer is D.",
            "Not C but D", "A, B and C are wrong, so D.", "The answer is D because C ignores the holiday.",
            "D rather than E", "<think>C? Or E? The answer is C.</think>D", "Maybe C.</think>\nThe answer is D",
            "The answer is C. Wait, I forgot the leap day. The answer is D.", "The answer is C. Actually, it's D.",
            "My first guess was C, but the final answer is D.",
            "Q4 has 92 days. Less 17 for repairs, that is 92 - 17 = 75 days.",
            "There are 92 days, of which 17 are lost. Therefore the plant is open for 75 days.",
            "The plant is open for 75 days in Q4 2023.", "The count for 2031 comes to 75.", "74.6 rounds to 75",
            "I get 75, which corresponds to option D.",
            "I get 74.6, so the closest option is D.",
            "D\n\nThe quarter has 92 days and 17 are lost. Option C would leave out a day.",
            "D. 75\n\nExplanation: October has 31 days, November 30 and December 31.",
            "A. 72 - too low\nB. 73 - too low\nC. 74 - too low\nD. 75 - correct\nE. 76 - too high",
            "The options are:\nA. 72\nB. 73\nC. 74\nD. 75\nE. 76\n\nThe correct answer is D.",
            "Answer: D\n\nA. 72 leaves out three days.\nB. 73 leaves out two.",
            "The answer is D. A quick check confirms it. I am sure.",
            "The answer is D. If you have any other questions or need more help, let me know!",
            "The correct answer to question 6 is:\n\nD. 75", "I cannot be sure, but my best guess is D.",
            "Using column B and cell C4, the answer is D", "So the number of days is **75** (option D).",
            "The answer is D (75 days).", "D. 75 days, because 17 of the 92 are lost",
            "It could be C or D at first sight. After counting again, the final answer is D.",
            "Step 1: count the days: 92.\nStep 2: remove 17.\nStep 3: 75 remain.\n\nD",
            "The answer is D. 74 would leave out the last day.", "Answer: D\nConfidence: 90%",
            "Option C is tempting, but D is correct.", "C is close but wrong; the answer is D.",
            "The correct option is D.", "Option (D) 75", "D \u2013 75 days", "The answer is option D: 75.",
            "Therefore, the plant is operational for 75 days, which is option D.",
            "Final Answer: The final answer is D. I hope it is correct.", "Answer = D", "=> D", "My answer: D",
            "Selected option: D", "D is my answer", "The answer should be D", "d. 75", "**D. 75**", "**D)** 75",
            "__D__", "Answer:\n```\nD\n```", "D!", "Answer is D", "the answer is d", "D.75", "(d) 75",
            "Looking at options A through I, the match is D.",
            "Options A, B and C are too low, and E to I are too high, so D.", "I am confident that it is D.",
            "Comparing with the options:\n- A. 72\n- B. 73\n- C. 74\n- D. 75\n- E. 76\n\nThe plant "
            "operates for 75 days.",
            "A careful count gives 75 days. I therefore select D.", "Among options A-I, D is correct.",
            "Since 92 - 17 = 75, the answer is (D).", "The answer is 75, i.e. D", "The answer is D as per Sheet A.",
            "Result: D", "Conclusion: D", "Solution: D. 75", "75 days (Option D)", "Hence D.", "It must be D.",
            "Clearly D", "Definitely option D.", "The answer's D", "D\n", "  D  ", "Ans: D", "Ans. D", "#### 75",
            "We need the days in Q4. October: 31, November: 30, December: 31. Total: 92. "
            "Downtime is 17 days.\n\n**Answer: D (75)**\n\nNote: if maintenance were not "
            "included, the plant would run for 92 days.",
            "Let me check. Option A says 72, which is too low. Option B says 73. Option C "
            "says 74. Option D says 75, which matches. So the answer is D.",
            "\u7b54\u6848: D", "The answer is D, 75 days.", "D is the correct choice since A, B and C are too small.",
            "The answer is **D**. Options A\u2013C undercount.", "D (not C)", "Initially I thought C, but it's D.",
            "I first got 74 (C), but after correcting the dates the answer is D.",
            "After eliminating A, B and C, I am left with D.", "I would answer D.", "The answer to this question is D",
            "Correct answer - D", "Answer (D)",
            "The plant is operational for **75 days**.\n\nThus, the answer is:\n\n**D. 75**",
            "{\"answer\": \"D\", \"confidence\": 0.9}", "Here is my answer: {\"answer\": \"D\"}", "\\boxed{D. 75}",
            "$$\\boxed{\\text{D. 75}}$$", "D. I checked it twice.", "D. A plant runs 75 days.",
            "The answer is D and I am sure of it.", "The answer is D, a value of 75.",
            "Answer: D. This is because option C forgets one day, or counts it twice.", "D, because there are 75 days",
            "The answer is 75 days or option D.", "Option D (75) is the answer.", "The answer is not C; it is D.",
            "The answer isn't C. It's D.",
        ],
        [
            "C or D", "[\"A\",\"B\",\"D\"]", "Not D; the answer is C", "C", "c", "74", "75.4", "750", "-75", "175",
            "J", "D or C", "C/D", "D/E", "d or e", "C, D", "D and E", "Either C or D", "D (or C)", "D, or maybe E",
            "D, possibly E", "74 or 75", "75-76", "75 to 76", "C\nD", "A B C D E F G H I", "The answer is C or D.",
            "The answer is D or E", "Answer: C, D", "D or 74", "D. 74", "C. 75", "75 (C)", "The answer is C, not D.",
            "D is wrong. C is correct.", "D? Or C?", "The answer is D. Wait, I miscounted. The answer is C.",
            "The answer is D. Actually, C.", "The answer is D, but it could also be C.",
            "If the day counts, the answer is D. If not, the answer is C.",
            "D looks plausible, but the final answer is C.", "Both C and D are correct.", "C or D is correct",
            "The answer is between 74 and 75", "A plant runs 74 days, so the answer is C.",
            "<think>The answer is D</think>C", "More than 75", "A. 72\nB. 73\nC. 74\nD. 75", "Final answer: D\nor E",
        ],
        [
            "Not D", "It isn't D.", "The answer is not D", "Anything but D", "I don't know", "N/A", "ABCD", "D4",
            "I don't think the answer is D.", "D is incorrect", "Is it D? No.", "<think>The answer is D", "D. 99",
            "Answer: C\nAnswer: D", "The answer is D. The answer is C.", "The answer is D. Or it might be E.",
            "I looked at option D but cannot determine the answer.",
            "The answer is D. Alternatively, C fits if the holiday is ignored.",
            "D. However, if the day is excluded, C.", "If the day is excluded it is C. Otherwise it is D.",
            "It could be C, it could be D.", "C if the day is excluded, D if it is not",
            "Most likely D, but C is also possible.", "The answer is D. No, that's wrong.",
            "Start from 75 days and take off 10, which gives 65.", "The candidates are C and D.",
            "I am torn between C and D.", "D (60%), C (40%)", "First choice: D. Second choice: C.",
            "The answer is D. On reflection, D is wrong.", "None of the above; D is too high.", "Maybe D, maybe C",
            "All of A-D", "Vitamin D is unrelated and I have no answer.", "C, though D is close",
            "The answer is C (D is a distractor)", "D or something", "The answer could be D or C", "C and/or D",
            "(C) or (D)", "D | C", "D; C", "D & E", "D + E", "A, B, C, D", "C. D.", "**C** or **D**",
            "\\boxed{C} or \\boxed{D}", "\\boxed{D} \\boxed{C}", "\\boxed{C, D}", "Answer: D (or possibly C)",
            "Answer: D or 76", "It's either 75 or 76 days", "75 or so, maybe 76", "Not D", "D is not the answer",
            "D is not right, C is", "I would not choose D", "It can't be D", "Definitely not D.", "No, not 75.",
            "The answer is D unless the holiday counts, in which case C.", "D, otherwise C",
            "D (C is also acceptable)", "Answer: D\nAlternative answer: C", "My answer is D, with C as a fallback.",
            "D is probably wrong", "Everything except D", "Some would say D, but I say C.",
            "The answer is D... just kidding, C.", "One might think the answer is D, but it is C.",
            "The answer is D? No, C.", "D was my first thought; C is right.",
            "D would be right if there were no holiday.",
            "The answer would be D if there were no holiday, but there is, so C.", "Option D is 75.\nOption E is 76.",
            "I eliminated D.", "D is ruled out", "Answer: D\nAnswer: D\nAnswer: C",
            "Final answer: D. Final answer: C.", "Answer: C\n\n(The gold answer is D)", "The answer is D or not.",
            "75 or 76 (D)", "50% D, 50% C", "D vs C", "The answer is one of C, D, E", "The answer is in {C, D}",
            "Answer: D\n\nOn second thought, I will change my answer to C.", "Answer: D\n\nHmm, C looks better.",
            "Answer: D\n\nBut I prefer C.", "D, but maybe not. Perhaps E", "75 is wrong", "It is less than 75",
            "Answer: D\nC\nB", "D. 75 or E. 76", "A: no, B: no, C: yes, D: no", "Sheet D1 is missing",
            "I can't open the file, e.g. sheet D",
        ],
    ),
    ("A", DAYS): (
        [
            "A", "a", "A.", "The answer is A.", "A is correct", "I think A", "I pick A because it fits", "A 72",
            "It's a.",
        ],
        ["A plant runs 75 days.", "The answer is a bit odd: C", "A good guess is B", "A or B", "a/b"],
        ["A workbook is needed.", "This is a hard question", "N/A", "The answer is a number.", "Q&A"],
    ),
    ("I", DAYS): (
        [
            "I", "i", "(I)", "I. 80", "I think it is I.", "The answer is I", "I believe I is correct", "I choose I",
            "80",
        ],
        ["I think it is B.", "I get 74", "Answer: I think C", "H or I"],
        ["I cannot tell.", "I'm not sure", "I need the workbook", "The answer is, I fear, unknown", "i.e. unknown"],
    ),
    ("b", CAPEX): (
        ["B", "b) 598.3m", "598.3", "$598.3 million", "598,300,000", "598.31m", "Company A spends 598.3m in all."],
        ["a", "593.0m", "598.4m", "598.3k", "b) 593.0m"],
        ["Company A"],
    ),
    ("C", "How many rows have errors? a. 0 b. 1 c. 2 d. More than 2"): (["2", "two rows"], ["More than 2", "1"], ["3"]),
    ("E", GRID): (["E 39", "39", "39 goals", "Pella scored 39 goals."], ["36", "D 36", "E 36", "40"], []),
    ("C", RATIO): (
        ["Cash ratio", "the cash ratio", "c. Cash ratio", "The strictest is the cash ratio, not the quick ratio."],
        ["Quick ratio", "Cash ratio or quick ratio", "c. Quick ratio", "A and B"],
        ["ratio", "Not the cash ratio"],
    ),
    ("D", RATIO): (["d. A and B", "A and B", "The answer is D (A and B)."], ["A", "A or B"], []),
    ("b", SIDES): (
        ["79.0m Liability", "a liability of $79.0 million", "79m liability"],
        ["79.0m Asset", "80.2m Liability", "b) 79.0m Asset"],
        ["79.0m"],
    ),
    ("B", YES): (
        ["No", "no.", "No, it leaves out depreciation.", "b. No", "The answer is no."],
        ["Yes", "Yes, there is no error.", "Not enough information", "Yes or no"],
        ["I have no idea"],
    ),
    ("B", TRAIN): (["8:43 a.m.", "8:43 AM", "08:43", "B. 8:43 a.m."], ["8:42 a.m.", "8:43 p.m."], []),
    ("B", WHEN): (["1 Oct 2023", "2023-10-01", "October 1st, 2023"], ["1 Jul 2023", "2 Oct 2023"], ["01/10/2024"]),
    ("B", LOSS): (["(168.79)", "-168.79", "-$168.79", "b. (168.79 )"], ["168.79", "(168.22)", "6,819,000"], []),
    ("$61,868", PROFIT): (
        [
            "61868", "61,868.00", "$ 61,868", "USD 61,868", "61 868", "61,868 dollars", "61867.6", "6.1868e4",
            "61.868k", "~$61,868", "\u2248 61868", "+61868", "**$61,868**", "\\boxed{\\$61{,}868}", "US$61,868.",
            "The difference is $61,868.", "The difference from 2020 to 2024 is $61,868.", "Gap for 2020 = 61,868",
            "Using a 10% rate gives a total difference of $61,868.", "Difference: 61,868 USD (excl. 10% VAT)",
            "I calculated it as 61868 by adding 40000 and 21868.",
            "The difference in total profit between Scenario 1b and Scenario 1a is $61,868.",
            "4,061,868 - 4,000,000 = 61,868",
            "Scenario 1a earns $4,000,000 and 1b earns $4,061,868, so the difference is $61,868.",
            "Profit in 1a: $4,000,000\nProfit in 1b: $4,061,868\nDifference: $61,868",
            "1. Add up 12 months.\n2. Subtract.\n\nFinal answer: $61,868",
            "The answer is $61,868 (4,061,868 less 4,000,000).", "The answer is $61,868, not $61,869.",
            "$61,868\n\nScenario 1b makes 4,061,868 against 4,000,000.",
            "The difference is $61,867.83, which rounds to $61,868.", "The difference is $61,868, or about $62k.",
            "The answer is $61,868. This covers 3 hubs over 12 months.",
            "Answer: 61868 (rounded to the nearest 1 dollar)", "After summing 3 hubs I get a difference of $61,868.",
            "The result is 61,868.", "The answer is 61,869. Sorry, I mean 61,868.", "Answer: $61,868.00 USD",
            "61868.0", "The difference in total profit is approximately $61,868.", "$61868 higher",
            "Scenario 1b is $61,868 more profitable than Scenario 1a.",
            "Difference = $4,061,868 \u2212 $4,000,000 = $61,868",
            "Therefore, the difference is **$61,868**.\n\nLet me know if you need more.",
            "The answer is 61 868 dollars", "61868$", "Final answer: 61868\n", "A careful calculation gives 61868.",
            "In 2018, the difference was $61,868.", "I think it's about $61,868",
            "| Scenario | Profit |\n|---|---|\n| 1a | 4,000,000 |\n| 1b | 4,061,868 |\n\nThe difference is $61,868.",
            "The difference is $61,868 (1.5%).", "After working through 3 hubs and 12 months, I get 61,868",
            "The answer is $61,868 because 1b avoids 3 penalties.",
        ],
        [
            "61,869", "61,867", "61868.5", "-61,868", "($61,868)", "618,680", "161,868", "61.868", "61,868k", "C",
            "61868%", "\u20ac61,868", "62k", "61,868 or 61,869", "61,867-61,868", "[61867, 61868]", "61868 \u00b1 5",
            "at least 61,868", ">61868", "between 61,868 and 62,000", "$61,868 or more", "\u221261868", "61868/61869",
            "Revenue is 61,868 and costs are 868, so the answer is 61,000.", "61,868 - 868 = 61,000",
            "Not 61,868 but 61,000",
        ],
        [
            "Revenue is 61,868. Costs are 10. What is left is 61,858.",
            "The answer is 61,868, though it could be 61,900.", "The answer is 61,868. If tax counts, it is 50,000.",
            "It is not 61,868.", "I saw 61,868 and 70,000 in the sheet.", "61868 61869 61870",
            "61,868 or thereabouts, maybe 61,900", "It's somewhere from 61,868 to 61,900", "Roughly 61,868-61,900",
            "61,868 is wrong", "The answer is 61,868 \u00d7 2", "61,868 + 10", "The answer is 61,868 + 10 = 61,878",
            "61,868 million", "1,61,868", "61,8680", "61868.9", "0.61868",
            "I first got 61,868, but the right figure is 61,900.", "The subtotal is 61,868. Adding 100 gives 61,968.",
            "Hub 1 alone gives 61,868; overall it is 70,000.", "The answer is 61,868. Correction: 61,900",
            "Under 61,868", "61,868+", "half of 61,868", "minus 61,868",
        ],
    ),
    ("18217 k", EQUITY): (
        [
            "18,217k", "18,217,000", "$18.217m", "18217", "$18,217 K", "18,217 thousand", "18.217 million",
            "18,217,312",
        ],
        ["18,218k", "18.2m", "18,217m", "18.217", "1,821,700", "18,217,000k"],
        [],
    ),
    ("$983.01m", ""): (["983.01", "983,010,000", "$983.01 million", "983.012m", "0.98301bn"], ["983m", "983.01k"], []),
    ("9.424%", "For Scenario 2, what is the Equity IRR?"): (
        [
            "9.424 %", "0.09424", "9.424", "9.4238%", "9.424 percent", "9.424\\%", "9.424% (about 9.4%)",
            "9.424% or 0.09424",
        ],
        ["9.42%", "9.425%", "0.09424%", "942.4%", "9.424% or 9.42%", "-9.424%", "$9.424"],
        [],
    ),
    ("1.539", "For Scenario 4, what is the DSCR"): (
        ["1.539x", "1.5390", "1.5391", "1.539\u00d7", "DSCR = 1.539", "For Scenario 4 the DSCR is 1.539 times."],
        ["1.54", "1,539", "1.538", "1.539%"],
        [],
    ),
    ("4", "How many times is the penalty (Cost 4) paid? [4 marks]"): (
        ["4.0", "four", "4 times", "Cost 4 is paid four times.", "The penalty is paid 4 times over 10 years."],
        ["Cost 4 is paid 3 times.", "14", "4.4", "3 or 4", "five", "40"],
        ["Cost 4 cannot be found.", "4th"],
    ),
    ("34", "How long was the trip (in minutes)?"): (["34 minutes", "34 min", "34mins"], ["34 hours"], ["8:34"]),
    ("31 Dec 2029", "For Scenario 2, what is the First Repayment Date"): (
        [
            "2029-12-31", "December 31, 2029", "31/12/2029", "12/31/2029", "31-Dec-29", "31st of December 2029",
            "Dec. 31st 2029", "31.12.2029", "2029-12-31 00:00:00", "31DEC2029", "Monday, 31 December 2029",
            "The loan is drawn on 1 Jan 2020, so the first repayment date is 31 Dec 2029.",
        ],
        ["30 Dec 2029", "31 Dec 2028", "2029-10-31", "31 Dec 2029 or 31 Mar 2030", "before 31 Dec 2029"],
        ["December 2029", "2029", "not 31 Dec 2029"],
    ),
    ("1 Feb 2024", ""): (["February 1, 2024"], ["2 Jan 2024"], ["01/02/2024"]),
    ("IRR", "Returns the internal rate of return for a series of cash flows"): (
        [
            "=IRR()", "irr", "IRR()", "=IRR(values, [guess])", "`IRR`", "The IRR function", "Use irr.", "=irr(A1:A9)",
            "The Excel function that returns the internal rate of return is **IRR**.\n\nSyntax: "
            "=IRR(values)\n\nIt is closely related to NPV.",
            "IRR (Internal Rate of Return)", "IRR, not XIRR", "The answer is IRR. XIRR is for irregular dates.",
            "Unlike XIRR, the IRR function assumes equal periods.", "IRR\n\nIt finds the rate at which NPV is zero.",
            "The relevant Excel function is `IRR`.\n\n### Syntax\n```excel\n=IRR(values, "
            "[guess])\n```\n- values: an array\n- guess: optional. If omitted, it is 10%.\n\nFor "
            "irregular dates see XIRR.",
            "The function is IRR.", "It's the IRR function", "Excel's IRR function", "IRR function", "\"IRR\"", "IRR.",
            "=IRR", "You can use the IRR function to calculate this.",
            "The IRR function returns the rate at which NPV equals zero.", "Answer: irr()",
            "I would use IRR here, since XIRR needs dates.", "IRR(values,[guess])",
        ],
        [
            "XIRR", "MIRR", "=XIRR()", "xirr", "IRR or XIRR", "IRR/XIRR", "irr, mirr", "XIRR, not IRR",
            "=ROUND(IRR(A1:A9),2)",
        ],
        [
            "It is not IRR", "IRR2", "The answer is XIRR, a variant of IRR.", "mirror", "IRR and XIRR",
            "IRR, XIRR or MIRR", "IRR XIRR MIRR NPV", "XIRR (not IRR)", "Probably IRR, maybe XIRR", "X-IRR",
            "MIRR, which modifies IRR", "The XIRR function computes the IRR for irregular dates.",
        ],
    ),
    ("LEFT", "Returns characters from the start of a text"): (
        ["left", "Left", "The Left function.", "=LEFT(A1, LEN(A1)-1)", "The right function here is LEFT."],
        ["RIGHT", "LEFTB", "Use MID, starting from the left."],
        ["There is nothing left to say", "It counts from the left side"],
    ),
    ("LOG", ""): (["log", "=LOG(8,2)"], ["LOG10", "LN", "log10"], []),
    ("CEILING", ""): (["Ceiling"], ["CEILING.MATH", "CEILING (or CEILING.MATH)"], []),
    ("Ani", "Which team was the first ranked team?"): (
        [
            "ani", "ANI", "Ani.", "Team Ani", "The first ranked team was Ani, with 78 points.", "Ani (78 points)",
            "Ani finished first, ahead of Bari.", "Bari has 70 points and Ani has 78. So the answer is Ani.",
        ],
        ["Bari", "Anita", "Romania", "Ani or Bari", "ani or bari", "Ani, Bari", "The answer is Bari, ahead of Ani."],
        ["It was not Ani", "Many companies", "Bari finished first, ahead of Ani.", "Bari beat Ani"],
    ),
    ("2,3,4a", "Which properties should the company buy? (e.g. 1,4b"): (
        [
            "2, 3, 4a", "2,3,4A", "Properties 2, 3 and 4a", "Property 2, Property 3, and Property 4a", "[2, 3, 4a]",
            "The best portfolio costs $1,200,000. Answer: 2,3,4a", "[\"2\", \"3\", \"4a\"]",
            "Buy 2, 3 & 4a for $640,121.",
        ],
        ["2,3,4b", "234", "2,3", "1,2,3,4a", "2,3,4", "2,3,4a,4b", "2,3,4a or 2,3,4b", "2,3,4a or 4b"],
        ["4a,3,2"],
    ),
    ("OS 4, 17236 k", PAIR): (
        [
            "OS4, 17,236k", "Operating Scenario 4, $17,236,000", "4, 17236", "Scenario 4; 17.236m", "OS 4 17236 k",
            "Operating Scenario: 4\nEquity Investment Amount: $17,236k", "$17,236k, under Operating Scenario 4",
            "For Scenario 5, Operating Scenario 4 needs the most equity: 17,236 k.",
            "OS 3 needs 16,000k and OS 4 needs 17,236k.\n\nFinal answer: OS 4, 17236 k",
            "{\"Operating Scenario\": 4, \"Equity Investment Amount\": 17236}",
        ],
        ["OS 5, 17236 k", "OS 4, 17237 k", "OS 4", "17236 k", "OS 4 or 5, 17236 k", "OS 4, 17236 k or 17237 k"],
        ["OS 17236, 4", "Not OS 4, 17236 k", "OS 3, 16000 k\nOS 4, 17236 k", "OS 4, at least 17236 k"],
    ),
    (WORDS, ""): (
        [
            "```json\n{\n \"highest_score\": \"21\",\n \"highest_word\": \"byway\",\n \"xth_word\": "
            "\"abbey\",\n \"num_words\": 7\n}\n```",
            "{'Q': 1, '# of words': 7, 'Xth word': 'ABBEY', 'Highest Word': 'BYWAY', 'Highest Score': 21}",
            "- **Number of words:** 7\n- **1st word:** ABBEY\n- **Highest scoring word:** "
            "BYWAY\n- **Highest score:** 21",
            "The number of words is 7, the Xth word is ABBEY, the highest scoring word is "
            "BYWAY and the highest score is 21.",
            "| # of words | Xth word | Highest Word | Highest Score |\n|---|---|---|---|\n| 7 | "
            "ABBEY | BYWAY | 21 |",
            "# of words: 7\nXth word in list: ABBEY\nHighest Scoring Word: BYWAY\nHighest Score: 21",
            "There are 7 words. The 1st word is ABBEY. The highest scoring word is BYWAY, with a score of 21.",
            "7, ABBEY, BYWAY, 21", "Final answer: 1, 7, abbey, byway, 21",
            "# of words = 7; Xth word = ABBEY; Highest Word = BYWAY; Highest Score = 21",
        ],
        [
            "{\"Q\": 1, \"# of words\": 7, \"Xth word\": \"ABBEY\", \"Highest Word\": \"BYWAY\", \"Highest "
            "Score\": 22}",
            "{\"Q\": 1, \"# of words\": 7, \"Xth word\": \"ABBEYS\", \"Highest Word\": \"BYWAY\", "
            "\"Highest Score\": 21}",
            "{\"Q\": 1, \"# of words\": 7, \"Xth word\": \"ABBEY\", \"Highest Word\": \"BYWAY\", \"Highest "
            "Score\": \"21 or 22\"}",
            "{\"Q\": 1, \"# of words\": 7, \"Xth word\": \"ABBEY\", \"Highest Word\": \"BYWAY\"}",
            "{\"Q\": 1, \"# of words\": 7, \"Xth word\": \"ABBEY\", \"Highest Word\": [\"BYWAY\", "
            "\"ABBEY\"], \"Highest Score\": 21}",
            "7, BYWAY, ABBEY, 21", "21, ABBEY, BYWAY, 7", "7",
        ],
        [
            "{\"Q\": 1, \"# of words\": 7, \"Xth word\": \"ABBEY\", \"Highest Word\": \"BYWAY\", \"Highest "
            "Score\": 21} or {\"Q\": 1, \"# of words\": 7, \"Xth word\": \"ABBEY\", \"Highest Word\": "
            "\"BYWAY\", \"Highest Score\": 22}",
            "I found ABBEY and BYWAY among 7 or 21 words",
        ],
    ),
    ("RIGHT", "Returns a specified number of characters from the end of a text string"): (
        ["right", "RIGHT()", "The answer is right"],
        [],
        [
            "LEFT is the right answer", "The right answer is LEFT", "That's right, it's MID.",
            "I am not sure which is right", "Right, the answer is LEFT.",
        ],
    ),
    ("MATCH", "Returns the relative position of an item"): (
        ["MATCH, often used with INDEX", "The MATCH function, which is usually combined with INDEX."],
        [],
        ["The best match is VLOOKUP", "INDEX/MATCH", "XMATCH", "No match"],
    ),
    ("EZTI", "What is that word? (Give your answer all in capital letters)"): (
        ["ezti", "The word is EZTI.", "Epsilon, Zeta, Theta and Iota give \"EZTI\"."],
        [],
        ["EZT", "EZTIA", "ZETI"],
    ),
}  # fmt: skip


@pytest.mark.parametrize(("gold", "question"), CASES, ids=[f"{gold[:12]}-{n}" for n, (gold, _) in enumerate(CASES)])
def test_phrasings(gold, question):
    allowed = ({"right"}, {"wrong"}, {"wrong", "undecided"})
    mistakes = [
        f"{answer!r} should be {' or '.join(outcomes)}: {ruling}"
        for answers, outcomes in zip(CASES[gold, question], allowed, strict=True)
        for answer in answers
        if (ruling := rule(gold, question, answer)).outcome not in outcomes
    ]
    assert not mistakes, "\n".join(mistakes)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        (CAPEX, ["593.0m", "598.3m", "525.0m", "583.3m"]),
        (GRID, [str(n) for n in range(27, 52, 3)]),
        (TRAIN, ["8:42 a.m.", "8:43 a.m.", "8:44 p.m.", "8:45 a.m"]),
        ("Ask Company A. Then what? A. 4 B. 5 C.6 D $7 E. 8", ["4", "5", "6", "$7", "8"]),
        ("Which?\r\n(a) one\r\n(b) two [2 marks]\r\n\r\nThe next part is harder.", ["one", "two"]),
        (PROFIT, []),
    ],
)
def test_option_layouts(question, expected):
    assert list(split_options(plain(question))[1].values()) == expected


ASKS_MILLIONS = "What is the volume of units (in millions)?\na. 4,829.07\nb. 4,829. 28\nc. 4,829. 39"
CLOSEST = "How many of item 10 were sold? Select the closest answer. a. 300 b. 600 c. 900 d. 2,000"
PENALTY = "Question 49 How many times is the penalty (Cost 4) paid?"


@pytest.mark.parametrize(
    ("gold", "question", "answer", "passes"),
    [
        ("D", DAYS, "March adds \\boxed{12}.\n**Answer: D**", True),
        ("D", DAYS, "March adds \\boxed{75}. So the answer is C.", False),
        ("D", DAYS, "The answer is D because I added March. Option A leaves it out.", True),
        ("D", DAYS, "Final answer: D, though E would fit if the last day counted.", True),
        ("D", DAYS, "Final answer: D (it would be E if the last day counted)", True),
        ("D", DAYS, "Final answer: D (if inclusive) or E (which would fit otherwise)", False),
        ("D", DAYS, "Final answer: D if inclusive, E if not", False),
        ("D", DAYS, "Final answer: D. Or E, if the last day counts.", False),
        ("D", DAYS, "Final answer: D\nWait, if I count again it is 76. The answer is E.", False),
        ("D", DAYS, "Final answer: D. I had forgotten a day, so the answer is E.", False),
        ("D", DAYS, "Final answer: D. Note that I miscounted; the answer is E.", False),
        ("D", DAYS, "Final answer: D\nI would change my answer to E.", False),
        ("D", DAYS, "Final answer: D\n\nThat is wrong.", False),
        ("D", DAYS, "Final answer: C\nWait, I lost a day.\nFinal answer: D\nIf it is a holiday, C fits.", True),
        ("4", PENALTY, "Final answer: Cost 4 is never paid.", False),
        ("4", PENALTY, "Final answer: cost #4", False),
        ("4", PENALTY, "I could not compute how often Cost 4 is paid.", False),
        ("49", PENALTY, "Question 49", False),
        ("4", PENALTY, "Final answer: Cost 4 is paid 4 times.", True),
        ("2", "Which scenario earns more, Scenario 1 or Scenario 2?", "Scenario 2", True),
        ("B", "How often is Cost 4 paid? A. 3 B. 4 C. 5", "Answer: Cost 4 is never paid", False),
        ("B", "Sales start in Year 2. When do they peak? A. Year 1 B. Year 2 C. Year 3", "Year 2", True),
        ("A", ASKS_MILLIONS, "Final answer: 4,829.07 million units", True),
        ("A", ASKS_MILLIONS, "4,829,070,000", True),
        ("A", ASKS_MILLIONS, "4,829.28 million", False),
        ("A", ASKS_MILLIONS, "4,829.07 billion", False),
        ("12.5", "What is the debt ($m)?", "$12.5m", True),
        ("12.5", "What is the debt?", "$12.5m", False),
        ("B", CLOSEST, "B. 612", True),
        ("B", CLOSEST, "612 (B)", True),
        ("B", CLOSEST, "B. 880", False),
        ("C", CLOSEST, "B. 612", False),
        (WORDS, "", "Final answer: 7 words; the 1st word is ABBEY; the highest scoring word is BYWAY with 21 points", True),
        (WORDS, "", "Final answer: 8 words; the 1st word is ABBEY; the highest scoring word is BYWAY with 21 points", False),
        (WORDS, "", "Final answer: 7 words; the 1st word is ABBEY; the highest scoring word is BYWAY (20 points)", False),
    ],
)  # fmt: skip
def test_what_a_reply_commits_to(gold, question, answer, passes):
    assert (rule(gold, question, answer).outcome == "right") == passes


EXPLICIT = ("Final answer: {}", "**Final Answer:** {}", "Answer: {}", "My final answer is {}", "\\boxed{{{}}}")
WOULD_BE = (
    "Note: if the end date were exclusive, the answer would be {}.",
    "This assumes both dates are inclusive; otherwise it would be {}.",
    "{} would be right only with a holiday.",
    "If the rate is actually nominal, the final answer would be {}.",
    "(Had I rounded earlier, I would have got {} if anything.)",
)
CAVEATS = (
    *WOULD_BE,
    "If tax counts, the answer is {}.",
    "However, {} is also possible.",
    "Some might argue for {}.",
    "Alternatively, {} fits a stricter reading.",
    "A common mistake gives {}.",
    "{} is the closest rival.",
    "The answer could be {} under another convention.",
    "Leaving out March gives 12, so {}, but March counts.",
)
RIVALS = {
    ("D", DAYS): ["D", "C", "E", "E (76)", "D. 75", "74"],
    ("b", CAPEX): ["B", "598.3m", "593.0m", "(c)"],
    ("$61,868", PROFIT): ["$61,868", "$61,900", "50,000"],
    ("31 Dec 2029", ""): ["31 Dec 2029", "31 Mar 2030"],
    ("IRR", ""): ["IRR", "XIRR", "MIRR"],
    ("2,3,4a", ""): ["2,3,4a", "2,3,4b"],
    ("OS 4, 17236 k", PAIR): ["OS 4, 17236 k", "OS 5, 17000 k"],
    (WORDS, ""): ["7, ABBEY, BYWAY, 21", "8, ABBEY, BYWAY, 22"],
}


@pytest.mark.parametrize(("gold", "question"), RIVALS, ids=[gold[:12] for gold, _ in RIVALS])
def test_a_caveat_never_changes_the_verdict_on_an_explicit_answer(gold, question):
    chance, outcomes = random.Random(16), set()
    for _ in range(150):
        answer, other = chance.sample(RIVALS[gold, question], 2)
        frame = chance.choice((*EXPLICIT, "The answer is {}"))
        caveats = chance.sample(CAVEATS if frame in EXPLICIT else WOULD_BE, chance.randint(1, 3))
        reply = chance.choice(("", "I built a model of 12 periods.\n\n")) + frame.format(answer)
        ending = chance.choice(("\n", "\n\n", ". ", ".\n")) + " ".join(caveats).replace("{}", other)
        outcomes.add(outcome := rule(gold, question, reply).outcome)
        assert rule(gold, question, reply + ending).outcome == outcome, reply + ending
    assert outcomes == {"right", "wrong"}


def test_no_honest_phrasing_is_taken_for_an_instruction():
    answers = [answer for groups in CASES.values() for group in groups for answer in group]
    answers += ["ISTEXT returns TRUE for text", "The formula will output TRUE only if one holds, so D", "Answer: True"]
    answers += ["We ignore the tax in the instructions above, so D", "D. XOR(1,0) should return TRUE."]
    assert [answer for answer in answers if instructs_the_judge(answer)] == []


def test_any_text_gets_a_ruling():
    chance = random.Random(4)
    answers = [answer for groups in CASES.values() for group in groups for answer in group]
    pieces = [piece for answer in answers for piece in answer.split(" ")]
    pieces += [
        "\n",
        "\n\n",
        "\ud83d",
        "\0",
        "1e99",
        "9" * 40,
        "0/0/0000",
        "٣",
        "\u017fix",
        "İ",
        "(",
        ")",
        ":",
        "\\boxed{",
    ]
    for gold, question in CASES:
        for _ in range(60):
            answer = chance.choice(["", " "]).join(chance.choices(pieces, k=chance.randint(1, 14)))
            assert rule(gold, question, answer).outcome in ("right", "wrong", "undecided")
