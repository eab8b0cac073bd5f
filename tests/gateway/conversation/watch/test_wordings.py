import pytest

from antiphon_gateway.conversation.watch.english.intent import Intent, intent_of, picture_work
from antiphon_gateway.conversation.watch.english.question import question_for
from antiphon_protocol.link import Question


@pytest.mark.parametrize(
    ("request_", "question", "wants_no"),
    [
        ("Tell me when the kettle boils.", "Does this image show that the kettle boils?", False),
        ("Let me know if my owl shows up, please", "Is there an owl in this image?", False),
        ("is anyone at the door?", "Is there a person at the door in this image?", False),
        ("If the light turns green, say so.", "Is the light green in this image?", False),
        ("Watch for foxes!", "Are there foxes in this image?", False),
        ("Tell me when you see the bus", "Is there a bus in this image?", False),
        (
            "Tell me when the bus comes. I don't want to miss it.",
            "Is there a bus in this image?",
            False,
        ),
        (
            "If you can, tell me if you see smoke right away.",
            "Is there smoke in this image?",
            False,
        ),
        ("Okay, when the cat's back, can you tell me?", "Is there a cat in this image?", False),
        (
            "I'm waiting for a parcel. Say when it arrives.",
            "Is there a parcel in this image?",
            False,
        ),
        (
            "Tell me if there's a car on the left",
            "Is there a car on the left in this image?",
            False,
        ),
        (
            "Warn me if anyone is not wearing a mask",
            "Is a person not wearing a mask in this image?",
            False,
        ),
        ("Tell me when there's no milk left.", "Is there milk in this image?", True),
        ("Dog on the couch", "Is there dog on the couch in this image?", False),
        ("Say if someone leaves a bag here", "Is there a bag in this image?", False),
        ("Tell me when I show my badge to the camera", "Is there a badge in this image?", False),
        ("Say if I put my keys on the desk", "Are there keys on the desk in this image?", False),
        ("Say if the cat jumps onto my bed", "Is there a cat on the bed in this image?", False),
        (
            "Say if anyone leaves the shop",
            "Does this image show that a person leaves the shop?",
            False,
        ),
        ("Say if anyone puts a hat on", "Does this image show that a person puts a hat on?", False),
        (
            "Tell me if you see any keys on the desk",
            "Are there keys on the desk in this image?",
            False,
        ),
        ("a red truck", "Is there a red truck in this image?", False),
        ("Is the gate open yet?", "Is the gate open in this image?", False),
        ("Warn me if the baby leaves the room", "Is there a baby in this image?", True),
        ("Say when nobody’s at the desk", "Is there a person at the desk in this image?", True),
        ("Tell me if the van isn't there", "Is there a van in this image?", True),
        ("Tell me when it stops raining", "Is it raining in this image?", True),
        ("Tell me when I stop smiling, please", "Is a person smiling in this image?", True),
        (
            "Tell me when the kids stop playing. Thanks.",
            "Are the kids playing in this image?",
            True,
        ),
        (
            "Say when the kids stop watching TV, ok?",
            "Are the kids watching tv in this image?",
            True,
        ),
        (
            "Stop watching the pot and tell me if it rains",
            "Does this image show that it rains?",
            False,
        ),
        ("Tell me when the lamp is off", "Is the lamp off in this image?", False),
        ("Avísame si llueve", 'I asked: "Avísame si llueve" Is that so in this image?', False),
    ],
)
def test_a_request_becomes_a_question_about_the_frame(request_, question, wants_no):
    assert question_for(request_) == Question(question, wants_no)


@pytest.mark.parametrize(
    ("question", "wants_no", "requests"),
    [
        (
            "Is there a fox",
            False,
            "lmk if u see a fox|Don't let me miss the fox!|Should a fox come into view, buzz me.|"
            "I'm waiting for a fox. Tell me when there is one.|Do you see a fox? Say when you do.|"
            "if you ever catch sight of a fox I need to hear about it|Is that fox back again?|"
            "that fox keeps coming back, shout if you spot him|"
            "Tell me if you notice that fox|Watch for my fox, and say if you catch sight of her|"
            "The fox sneaks in at night. Tell me when she's back.|Any sign of the fox?",
        ),
        (
            "Is there a van",
            True,
            "Keep watching the van and warn me if it drives off.|Has the van left the yard?|"
            "My van is outside. Tell me if someone takes it away.|ping me if my van goes missing",
        ),
        ("Is there a dog at the sofa", True, "Tell me when the dog leaves the sofa."),
        ("Is there a dog in the bin", False, "Call me if the dog gets into the bin."),
        ("Is the gate open", False, "The gate should stay shut, so let me know if it opens."),
        ("Is the tap running", False, "Did I leave the tap running?|Is my tap running?"),
        ("Are there keys on the desk", False, "Have I left my keys on the desk?"),
        ("Are there owls", False, "My son is fond of owls, so tell us if one shows up"),
        ("Is there a person", False, "My son loves owls. Tell me when he comes in."),
        ("Is there a cake", True, "I put a cake here, warn me if it disappears"),
        ("Is there a person", False, "Grandma's having a nap. Say when she comes in."),
        ("Is it raining", False, "Watch the washing and tell me if it starts raining."),
    ],
)
def test_many_wordings_of_one_wish_become_one_question(question, wants_no, requests):
    expected = Question(f"{question} in this image?", wants_no)
    found = {each: question_for(each) for each in requests.split("|")}
    assert found == dict.fromkeys(found, expected)


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("Draw me a lighthouse.", "image"),
        ("Could you generate a picture of a fox?", "image"),
        ("画一只猫", "image"),
        ("Turn what you see into a cartoon.", "edit"),
        ("把当前画面变成卡通风格", "edit"),
        ("Who painted the picture on the wall?", None),
        ("What is in this image?", None),
        ("Is this a cartoon?", None),
        ("What is in the top drawer?", None),
    ],
)
def test_only_a_request_for_a_picture_is_routed_to_one(words, kind):
    assert picture_work([words]) == kind


@pytest.mark.parametrize(
    ("intent", "texts"),
    [
        (
            Intent.STANDING,
            "Tell me when the kids stop watching TV.|If a fox comes, wake me up.|"
            "Don't let me miss the bus!|lmk when it boils|Headlights in the lane, wake me.|"
            "Stop watching the kettle and tell me when the cat comes.|Stay quiet until it boils.|"
            "Don't forget to tell me when the lights turn red.|"
            "Tell me when, uh, the doors are closed|"
            "Let me know if it rains|could you tell me as soon as the bus comes|When the light "
            "turns green, say so.|Keep an eye out for smoke|Warn me about smoke|水开的时候告诉我|"
            "Tell me when you see what happened to be a cat",
        ),
        (Intent.CHECK, "is anyone at the door?|Do you see a cat?|Has the parcel come?"),
        (
            Intent.NARRATE,
            "Watch the baby for me.|Describe what happens.|"
            "Tell me if anything changes|Narrate this",
        ),
        (
            Intent.RECALL,
            "Tell me if anyone came by earlier.|Did anyone come to the door?|Was there a cat?|"
            "What happened earlier?|Did you see a van?|Who was here an hour ago?",
        ),
        (
            Intent.OPEN,
            "Thanks!|What do you see?|How many cups are there?|When is Easter?|Tell me a joke.",
        ),
        (
            Intent.STOP,
            "Don't alert me anymore.|Stop the commentary.|Thanks. Stop watching.|Cancel that.|"
            "Stop telling me when the door opens.|"
            "Stop watching.|Okay, never mind.|You can stop looking now",
        ),
        (
            Intent.OTHER,
            "If you were a dog, tell me what you would eat.|"
            "See you later.|Have a nice day.|Hello there|"
            "Do you like music?|a red car|I left earlier",
        ),
    ],
)
def test_what_words_ask_for(intent, texts):
    assert {text: intent_of(text) for text in texts.split("|")} == dict.fromkeys(
        texts.split("|"), intent
    )
