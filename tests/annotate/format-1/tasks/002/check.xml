<View>
  <Style>
.rules { margin-bottom: 12px; padding: 8px 12px; border-left: 4px solid #4c78a8; background: #4c78a81a; }
.shown .lsf-richtext__container { font-size: 18px; }
.candidates .lsf-choice { margin: 0 6px 6px 0; padding: 4px; border: 1px solid #8886; border-radius: 4px; }
.candidates img { width: 128px; height: 96px; object-fit: contain; }
</Style>
  <Header value="Check a reworded question" size="3" />
  <View className="rules">
    <Header value="Someone was asked to put the original question in other words without changing its meaning." style="margin: 2px 0; font-size: 15px; font-weight: 400" />
    <Header value="If you wrote this one yourself, skip it." style="margin: 2px 0; font-size: 15px; font-weight: 400" />
  </View>
  <View style="display: flex; flex-wrap: wrap; gap: 8px 24px">
    <View style="flex: 1 1 300px; min-width: 0">
      <Header value="Original question" style="margin: 10px 0 2px; font-size: 14px; font-weight: 600" />
      <View className="shown">
        <Text name="question" value="$question" />
      </View>
      <Header value="Its answer" style="margin: 10px 0 2px; font-size: 14px; font-weight: 600" />
      <View className="shown">
        <Text name="answer" value="$answer" />
      </View>
      <Header value="Reworded question" style="margin: 10px 0 2px; font-size: 14px; font-weight: 600" />
      <View className="shown">
        <Text name="rephrasing" value="$rephrasing" />
      </View>
      <Header value="Is the reworded question grammatical?" style="margin: 10px 0 2px; font-size: 14px; font-weight: 600" />
      <Choices name="grammar" toName="question" required="true" requiredMessage="Please fill this in: Is the reworded question grammatical?" choice="single-radio" showInline="true">
        <Choice value="yes" />
        <Choice value="no" />
      </Choices>
      <Header value="Does it mean the same as the original, with the same answer?" style="margin: 10px 0 2px; font-size: 14px; font-weight: 600" />
      <Choices name="meaning" toName="question" required="true" requiredMessage="Please fill this in: Does it mean the same as the original, with the same answer?" choice="single-radio" showInline="true">
        <Choice value="yes" />
        <Choice value="no" />
      </Choices>
    </View>
  </View>
</View>