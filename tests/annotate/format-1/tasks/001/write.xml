<View>
  <Style>
.rules { margin-bottom: 12px; padding: 8px 12px; border-left: 4px solid #4c78a8; background: #4c78a81a; }
.shown .lsf-richtext__container { font-size: 18px; }
.candidates .lsf-choice { margin: 0 6px 6px 0; padding: 4px; border: 1px solid #8886; border-radius: 4px; }
.candidates img { width: 128px; height: 96px; object-fit: contain; }
</Style>
  <Header value="Ask the same question in other words" size="3" />
  <View className="rules">
    <Header value="Each new question must mean the same as the original, so that it has the same answer." style="margin: 2px 0; font-size: 15px; font-weight: 400" />
    <Header value="Use correct grammar and natural wording. Changing only capitals or punctuation does not count." style="margin: 2px 0; font-size: 15px; font-weight: 400" />
    <Header value="Example: &quot;What color is the bus?&quot; can become &quot;The bus is painted which color?&quot;" style="margin: 2px 0; font-size: 15px; font-weight: 400" />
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
      <Header value="Already written (do not repeat these)" style="margin: 10px 0 2px; font-size: 14px; font-weight: 600" />
      <View className="shown">
        <Text name="earlier" value="$earlier" />
      </View>
      <Header value="New questions needed" style="margin: 10px 0 2px; font-size: 14px; font-weight: 600" />
      <View className="shown">
        <Text name="needed" value="$needed" />
      </View>
      <Header value="New question 1" style="margin: 10px 0 2px; font-size: 14px; font-weight: 600" />
      <TextArea name="rephrasing_1" toName="question" required="true" requiredMessage="Please fill this in: New question 1" placeholder="" rows="1" maxSubmissions="1" editable="true" showSubmitButton="false" />
      <Header value="New question 2" style="margin: 10px 0 2px; font-size: 14px; font-weight: 600" />
      <TextArea name="rephrasing_2" toName="question" placeholder="" rows="1" maxSubmissions="1" editable="true" showSubmitButton="false" />
      <Header value="New question 3" style="margin: 10px 0 2px; font-size: 14px; font-weight: 600" />
      <TextArea name="rephrasing_3" toName="question" placeholder="" rows="1" maxSubmissions="1" editable="true" showSubmitButton="false" />
    </View>
  </View>
</View>