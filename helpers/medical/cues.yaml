# English cues, in the lexicon's syntax. Where two overlap, the one that starts first wins, and then the longer.

denies_next:  # all that follows in the clause
  - no|not|without|never|nor|neither|denies|denied|nil|isn't|aren't|don't|doesn't|excludes
  - rules out
  - negative|neg for
  - w / o
  - no longer
  - fail|fails|failed to show|demonstrate|reveal
  - free|clear|absence|lack|resolution|clearing|clearance of
  - rather than
  - no|without|not evidence|sign|finding|suggestion|suspicion|concern
  - no|without definite|convincing|radiographic|specific|typical|other|acute evidence|sign|finding|suggestion
  - not suggest*|suspicious|concerning|appear
denies_previous:
  - not seen|present|identified|visualized|visualised|visible|evident|appreciated|demonstrated|noted|detected|observed|apparent|found|suspected|recurred|reaccumulated
  - not definitely|clearly|currently|again|well seen|present|identified|visualized|visualised|visible|evident|appreciated|demonstrated
  - no longer seen|present|identified|visualized|visualised|visible|evident|appreciated|demonstrated|apparent
  - no longer clearly|definitely|well seen|present|identified|visualized|visualised|visible|evident|appreciated
  - none seen|present|identified|visualized|visible|evident|appreciated|noted|detected|significant
  - excluded
  - ruled out
denies_either:  # what follows if anything does, and otherwise what went before
  - resolved|absent|none|negative|cleared|disappeared
denies_value: [0|n|neg|false]  # only as a field's whole value

doubts_next:
  - may|might|could|maybe|perhaps|possibly|potentially|conceivably|probably|presumably|presumed|suspect|apparent|question|query|questionably|whether|if
  - suggest|suggesting|suggestive|suggestion|possibility|concern|concerning|suspicion|suspicious|worrisome|differential|consider|favor|favour
  - may|might|could|can be seen|associated with
  - may|might|could|can occur with
  - can represent|reflect|indicate
  - can be due|secondary|related|caused
  - thought|felt|believed to
  - to exclude|confirm
  - to rule out
  - exclusion of
  - correlate|correlation for
  - correlate clinically for
doubts_previous:
  - if any|present
  - may|might|could explain|account|contribute
  - may|might|could be responsible|contributing
  - may|might|could be a|the cause|reason|explanation
  - may|might|could be present|seen
  - may|might|could also be present|seen
  - is|are|remain a possibility|consideration|concern
  - is|are a|one|another|the possible|likely|probable|potential cause|reason|explanation
  - is|are suggested|questioned
doubts_either:
  - possible|probable|likely|unlikely|questionable|suspected|equivocal|uncertain|indeterminate|doubtful
  - "?"
doubts_both:
  - versus|vs
  - and / or
doubts_value: [unknown|unclear|unsure, n / a]

# A start and a verb of the same clause make one doubt, whatever lies between: "cannot, on this view, be excluded".
open_start:
  - cannot|not|never|*n't|unable|inability|impossible|difficult|hard|challenging|insufficient|inadequate|too|hardly|scarcely
  - should|must|need
  - to be
  - no way
  - by no means
open_active: [exclude|rule|discount|dismiss, rule out, r / o]
open_passive:
  - excluded|excludable|ruled|discounted|dismissed|confirmed|assessed|evaluated|assessable|evaluable
  - ruled out
  - be r / o

asks_next:  # a question or a past illness, which says nothing of this image
  - evaluat*|assess*|eval|check*|look*|monitor*|search*|screen*|watch*|observe|workup|investigat*|inspect*|surveillance for
  - evaluation|assessment|detection|sensitivity|risk of|for
  - sensitive|insensitive for|to
  - evaluate|assess|evaluating|assessing|detecting
  - to detect|identify|diagnose|judge
  - comment on
  - inadequate|insufficient|nondiagnostic|suboptimal|limited|examined|imaged for
  - evaluate|assess|check the * for
  - evaluate|assess|check the * * for
  - evaluation|assessment of the * for
  - rule out
  - r / o
  - history of
asks_previous:
  - is|are|was|were|remain difficult|hard|impossible to assess|evaluate|detect
  - evaluation|assessment is|was limited|difficult|suboptimal
  - is|are|was|were|been looked|searched|checked for
  - is|are|was|were|been sought

harmless:  # holds a cue, but is none
  - no|without change|increase|decrease|improvement|worsening|progression|difference|reduction
  - no|without significant|interval|appreciable|substantial|relevant|definite|major|further|real|overall|notable|other|clear change|increase|decrease|improvement|worsening|progression|difference
  - no|without * interval|overall|of change|increase|decrease|improvement|worsening|progression|difference
  - not seen|present|visible|evident|identified|appreciated previously|before|earlier
  - not seen|present|visible|evident|identified|appreciated on|in prior|previous|comparison
  - not seen|present|visible|evident|identified|appreciated on|in the prior|previous|comparison
  - not changed|increased|decreased|improved|worsened|resolved|cleared|only
  - not significantly|appreciably|substantially|yet|completely|fully|entirely changed|increased|decreased|improved|worsened|resolved|cleared
  - nearly|almost|partially|partly|largely|mostly|incompletely resolved|cleared
  - near|nearly|almost completely|entirely resolved|cleared
  - near|partial|incomplete resolution|clearing
  - near|nearly|almost complete|total resolution|clearing
  - gram negative
  - compatible|consistent|keeping with
  - with associated
  - excluded from
  - evaluate|assess|evaluating|assessing the|this|known
  - evaluation|assessment of the|this|known

ends:  # the clause
  - but|however|although|though|except|yet|whereas|while|which|with|otherwise|because|since|despite|besides|after
  - in spite of
  - limited by
  - apart|aside from
  - other than
  - there is|are|has|have|remain
  - to explain|account
ends_cause:  # a hedge just before one of these is about what follows
  - due|secondary|owing to
  - because of
  - in the setting of
ends_subject:  # and one before these, about what follows the verb
  - cause|source|etiology|explanation|reason of|for

verb: [is|are|was|were|has|have|appear|remain|persist|seem|measure|continue|show|demonstrate|reveal|look|include]
affirms:  # after a comma or "and", these start a statement of their own, unless the list goes on to an "or"
  - small|tiny|trace|minimal|mild|mildly|moderate|moderately|severe|marked|slight|borderline
  - extensive|pronounced|massive|some|only|a|an
  - positive for
  - stable|unchanged|persistent|persisting|continued|residual|increasing|worsening|improving|the
affirms_last:  # the same, but common in a denied list too, so only if no more items follow
  - large|increased|new|bibasilar|bibasal|subsegmental

normal:  # said of a part
  - normal|unremarkable|sharp|clear|nonenlarged|preserved
  - within limits
  - non enlarged
  - wnl
  - upper limit|range of normal
  - upper limit normal
  - top|upper|high|borderline normal
