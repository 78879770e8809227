# English cues, in the lexicon's syntax. Where two overlap, the one that starts first wins, and then the longer.

denies_next:  # all that follows in the clause
  - no|not|without|never|nor|neither|denies|denied|nil|isn't|aren't|don't|doesn't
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
  - is|are|was|were|been excluded
  - ruled out
denies_either:  # what follows if anything does, and otherwise what went before
  - resolved|absent|none|negative|cleared|disappeared

doubts_next:
  - may|might|could|maybe|perhaps|possibly|probably|presumably|presumed|suspect|apparent|question|questionably|whether|if
  - suggest|suggesting|suggestive|suggestion|possibility|concern|concerning|suspicion|suspicious|worrisome|differential|consider|favor|favour
  - cannot|can't|not|to exclude
  - cannot|can't|not|to rule out
  - cannot|can't|not|to entirely|completely|definitely|totally|definitively|fully exclude
  - cannot|can't|not|to entirely|completely|definitely|totally|definitively|fully rule out
  - can not exclude
  - can not rule out
doubts_previous:
  - cannot|can't|not be|been excluded
  - cannot|can't|not be|been ruled out
  - cannot|can't|not be entirely|completely|definitely|totally|definitively|fully excluded|ruled
  - cannot|can't|not entirely|completely|definitely|totally|definitively|fully be excluded|ruled
  - can|could not be excluded|ruled
  - can|could not be entirely|completely|definitely|totally|definitively|fully excluded|ruled
  - not excluded|ruled
  - not entirely|completely|definitely|totally|definitively|fully excluded|ruled
  - if any|present
  - is|are|remain|be difficult|hard to exclude
  - may|might|could be present|seen
  - may|might|could also be present|seen
  - is|are|remain a possibility|consideration|concern
  - is|are suggested|questioned
doubts_either:
  - possible|probable|likely|unlikely|questionable|suspected|equivocal|uncertain|indeterminate|doubtful
  - "?"
doubts_both:
  - versus|vs
  - and / or

asks_next:  # a question or a past illness, which says nothing of this image
  - evaluate|assess|eval|check|look|monitor for
  - limits|limiting|precludes evaluation|assessment for
  - rule out
  - r / o
  - history of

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

ends:  # the clause
  - but|however|although|though|except|yet|whereas|while|which|with|otherwise|because|since|despite|besides|after
  - in spite of
  - in the setting of
  - apart|aside from
  - other than
  - there is|are|has|have|remain
  - due|secondary to
  - to explain|account
  - cause|source|etiology of|for

verb: [is|are|was|were|has|have|appear|remain|persist|seem|measure|continue|show|demonstrate|look]
affirms:  # after a comma or "and", these start a statement of their own, unless the list goes on to an "or"
  - small|tiny|trace|minimal|mild|mildly|moderate|moderately|severe|marked|slight|borderline
  - stable|unchanged|persistent|persisting|continued|residual|increasing|worsening|improving|the
affirms_last:  # the same, but common in a denied list too, so only if no more items follow
  - large|increased|new

normal:  # said of a part
  - normal|unremarkable|sharp|clear|nonenlarged|preserved
  - within limits
  - non enlarged
  - wnl
  - upper limit|range of normal
  - upper limit normal
  - top|upper|high|borderline normal
